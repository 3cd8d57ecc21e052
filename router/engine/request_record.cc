#include "router/engine/request_record.h"

#include <cmath>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/log_fields.h"
#include "router/engine/errors.h"

namespace nybble::engine {
namespace {

constexpr size_t kMaxTraceHeaderBytes = 512;

using Milliseconds = std::chrono::duration<double, std::milli>;

// Some errors quote the request, which must stay out of the log.
std::string_view MessageForLog(const absl::Status& error) {
  if (CauseOf(error) == Cause::kChatTemplate) return "chat template error";
  if (CauseOf(error) == Cause::kUnknownAdapter) return "no such adapter";
  if (CauseOf(error) == Cause::kUnknownModel) return "no such model";
  return CauseOf(error) == Cause::kUnreadable ? "a field is not valid" : error.message();
}

}  // namespace

RequestContext MakeRequestContext(std::string id, std::string route, std::string_view traceparent,
                                  std::string_view tracestate) {
  if (tracestate.size() > kMaxTraceHeaderBytes) {  // Only whole entries go, the last ones first.
    const size_t comma = tracestate.rfind(',', kMaxTraceHeaderBytes);
    tracestate = tracestate.substr(0, comma == std::string_view::npos ? 0 : comma);
  }
  return {.id = std::move(id),
          .route = std::move(route),
          .traceparent = std::string(traceparent.substr(0, kMaxTraceHeaderBytes)),
          .tracestate = std::string(tracestate)};
}

std::string RequestRecord::Outcome() const {
  if (embeds && error.ok()) return "embedded";
  return finish_reason ? std::string(FinishReasonName(*finish_reason))
                       : absl::StatusCodeToString(error.code());
}

void LogRequest(const RequestRecord& record) {
  nlohmann::ordered_json fields = {{"request_id", record.context.id},
                                   {"route", record.context.route},
                                   {"outcome", record.Outcome()}};
  std::string line = absl::StrFormat("Request %s: outcome=%s", record.context.id, record.Outcome());
  if (const std::string& key = record.context.key_name; !key.empty()) {
    absl::StrAppend(&line, " key=", key);
    fields["key"] = key;
  }
  const auto add_count = [&](const char* name, int64_t count) {
    absl::StrAppendFormat(&line, " %s=%d", name, count);
    fields[name] = count;
  };
  const auto add_time = [&](const std::string& name, Milliseconds time) {
    absl::StrAppendFormat(&line, " %s=%.2fms", name, time.count());
    fields[name + "_ms"] = std::round(time.count() * 100) / 100;
  };
  if (!record.adapter_id.empty()) {
    absl::StrAppendFormat(&line, " adapter_id=%s", record.adapter_id);
    fields["adapter_id"] = record.adapter_id;
  }
  add_count("prompt_tokens", record.prompt_tokens);
  add_count("generated_tokens", record.generated_tokens);
  add_time("queue_time", record.started.value_or(record.ended) - record.arrived);
  if (record.generated_tokens > 0) {
    add_time("time_to_first_token", record.first_token - record.arrived);
  }
  if (record.choices > 1) {
    add_count(record.embeds ? "inputs" : "choices", record.choices);
  } else if (record.generated_tokens > 1) {
    add_time("time_per_token",
             (record.last_token - record.first_token) / (record.generated_tokens - 1));
  }
  add_time("total_time", record.ended - record.arrived);
  if (!record.succeeded()) {
    absl::StrAppendFormat(&line, " (%s)", MessageForLog(record.error));
  }
  const ScopedLogFields scope(fields);
  LOG(INFO) << line;
}

}  // namespace nybble::engine
