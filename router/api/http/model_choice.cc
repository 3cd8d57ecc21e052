#include "router/api/http/model_choice.h"

#include <algorithm>

#include "router/engine/errors.h"

namespace nybble::http_api {
namespace {

// What TGI's manual and clients put where OpenAI's protocol demands a model.
constexpr std::string_view kTgiPlaceholder = "tgi";

}  // namespace

absl::StatusOr<std::string> AdapterOfModel(std::string_view model, const engine::ServerInfo& info) {
  const std::vector<std::string>& adapters = info.limits.adapter_ids;
  if (std::ranges::find(adapters, model) != adapters.end()) return std::string(model);
  if (adapters.empty() || model.empty() || model == info.model_id || model == kTgiPlaceholder) {
    return std::string();
  }
  return engine::WithCause(
      engine::Cause::kUnknownModel,
      engine::InvalidField("model", "is ", Quoted(model),
                           ", but the server has no such model or adapter; /v1/models lists them"));
}

void ChooseModel(const JsonCursor& model, const engine::ServerInfo& info, std::string& adapter_id) {
  if (info.limits.adapter_ids.empty()) return;
  const absl::StatusOr<std::string> adapter = AdapterOfModel(model.Or(std::string()), info);
  model.Record(adapter.status());
  if (!adapter.ok() || adapter->empty()) return;
  if (!adapter_id.empty() && adapter_id != *adapter) {
    model.Fail("names another adapter than `adapter_id`");
  }
  adapter_id = *adapter;
}

}  // namespace nybble::http_api
