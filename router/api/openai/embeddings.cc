#include "router/api/openai/embeddings.h"

#include <bit>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "router/api/http/model_choice.h"
#include "router/api/http/request_fields.h"
#include "router/api/http/shared_fields.h"

namespace nybble::openai {
namespace {

engine::EmbeddingInput ReadInput(const JsonCursor& input) {
  if (input.is_list()) return input.Or(std::vector<TokenId>());
  if (!input.is_string()) input.Reject("a string or a list of token ids");
  return input.Or(std::string());
}

// A text, the ids of one text, or a list of either.
std::vector<engine::EmbeddingInput> ReadInputs(const JsonCursor& field) {
  if (!field.is_list() || field.Item(0).json().is_number()) return {ReadInput(field)};
  std::vector<engine::EmbeddingInput> inputs;
  field.ForEachItem([&](const JsonCursor& item) { inputs.push_back(ReadInput(item)); });
  return inputs;
}

std::string InBase64(const std::vector<float>& vector) {
  static_assert(std::endian::native == std::endian::little);
  return absl::Base64Escape(
      {reinterpret_cast<const char*>(vector.data()), vector.size() * sizeof(float)});
}

}  // namespace

EmbeddingCall ReadEmbeddingCall(const JsonCursor& body, const engine::ServerInfo& info) {
  http_api::RequestFields fields(body);
  EmbeddingCall call{.request = {.inputs = ReadInputs(fields["input"].Required()),
                                 .inputs_field = "input",
                                 .truncate_field = "truncate_prompt_tokens"}};
  engine::EmbedRequest& request = call.request;
  fields["dimensions"].Read(request.dimensions);
  fields["add_special_tokens"].Read(request.add_special_tokens);
  const JsonCursor truncate = fields.Get("truncate", request.truncate_field);
  if (!truncate.json().is_boolean()) {
    truncate.Read(request.truncate);
  } else if (truncate.Or(false)) {
    request.truncate = engine::EmbedRequest::kTruncateToFit;
  }
  if (const JsonCursor side = fields["truncation_side"]; side.Name("right") != "right") {
    side.Fail("must be \"right\": Nybble keeps the start of an input");
  }
  request.cache_salt = http_api::ReadCacheKey(fields["cache_salt"], fields["extra_key"]);
  request.user = http_api::ReadCacheKey(fields["user"], fields["safety_identifier"]);
  fields["adapter_id"].Read(request.adapter_id);
  http_api::ChooseModel(fields["model"], info, request.adapter_id);

  const JsonCursor format = fields["encoding_format"];
  const std::string name = format.Name("float");
  if (name != "float" && name != "base64") format.Fail(R"(must be "float" or "base64")");
  call.base64 = name == "base64";
  fields.RefuseUnread();
  return call;
}

void WriteEmbeddings(const engine::Embeddings& embeddings, bool base64, std::string_view model_id,
                     JsonWriter& json) {
  json.Object([&] {
    json.Member("object", "list");
    int index = 0;
    json.Key("data").List(embeddings.vectors, [&](const std::vector<float>& vector) {
      json.Object([&] {
        json.Member("object", "embedding");
        json.Member("index", index++);
        if (base64) {
          json.Member("embedding", InBase64(vector));
        } else {
          json.Key("embedding").List(vector, [&](float value) { json.Value(value); });
        }
      });
    });
    json.Member("model", model_id);
    json.Key("usage").Object([&] {
      json.Member("prompt_tokens", embeddings.prompt_tokens);
      json.Member("total_tokens", embeddings.prompt_tokens);
      json.Key("prompt_tokens_details").Object([&] {
        json.Member("cached_tokens", embeddings.cached_tokens);
      });
    });
  });
}

}  // namespace nybble::openai
