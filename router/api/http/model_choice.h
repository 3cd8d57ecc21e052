// Chooses an adapter, or the model as it is, by the name that a client gives as its model.

#ifndef NYBBLE_ROUTER_API_HTTP_MODEL_CHOICE_H_
#define NYBBLE_ROUTER_API_HTTP_MODEL_CHOICE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/json_cursor.h"
#include "router/engine/server_info.h"

namespace nybble::http_api {

// The id of the adapter that `model` names, or an empty one for the model itself. A server without
// adapters answers to any name. With them, an unknown name is an error, which ErrorResponse makes a
// 404.
absl::StatusOr<std::string> AdapterOfModel(std::string_view model, const engine::ServerInfo& info);

// Sets `adapter_id`, which has that field of a request, if its `model` names an adapter.
// Errors are recorded in the document.
void ChooseModel(const JsonCursor& model, const engine::ServerInfo& info, std::string& adapter_id);

// What an answer gives as its model.
inline std::string ModelName(const std::string& adapter_id, const engine::ServerInfo& info) {
  return adapter_id.empty() ? info.model_id : adapter_id;
}

}  // namespace nybble::http_api

#endif  // NYBBLE_ROUTER_API_HTTP_MODEL_CHOICE_H_
