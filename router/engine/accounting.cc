#include "router/engine/accounting.h"

#include <string>

#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "common/base/log_fields.h"
#include "common/base/request_id.h"

namespace nybble::engine {
namespace {

constexpr size_t kMaxRouteBytesLogged = 100;

}  // namespace

void Accounting::ReportRefusal(const RequestContext& request, int status) const {
  for (RequestObserver* observer : observers) observer->OnRefusal(status);
  const std::string id = RequestIdFor(request.id);  // A head that cannot be read has none.
  const std::string route = absl::CHexEscape(request.route.substr(0, kMaxRouteBytesLogged));
  nlohmann::ordered_json fields = {
      {"request_id", id}, {"route", route}, {"outcome", "refused"}, {"status", status}};
  if (!request.key_name.empty()) fields["key"] = request.key_name;
  const ScopedLogFields scope(fields);
  LOG(INFO) << "Request " << id << ": outcome=refused status=" << status
            << (request.key_name.empty() ? "" : " key=") << request.key_name << " (" << route
            << ")";
}

void Accounting::ReportDrop(std::string_view request_id, std::string_view reason) const {
  for (RequestObserver* observer : observers) observer->OnDrop();
  const nlohmann::ordered_json fields = {{"request_id", request_id}, {"outcome", "dropped"}};
  const ScopedLogFields scope(fields);
  LOG(WARNING) << "Request " << request_id << ": outcome=dropped (" << reason << ")";
}

}  // namespace nybble::engine
