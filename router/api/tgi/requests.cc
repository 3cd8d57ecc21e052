#include "router/api/tgi/requests.h"

#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "router/api/http/model_choice.h"
#include "router/api/http/request_fields.h"
#include "router/api/http/shared_fields.h"
#include "router/api/tgi/answers.h"
#include "router/engine/validation.h"
#include "router/text/tokenizer/unicode.h"

namespace nybble::tgi {
namespace {

// A field counts the same inside `parameters` and beside it.
http_api::RequestFields FieldsOf(const JsonCursor& body) {
  http_api::RequestFields fields(body);
  fields.Add(fields["parameters"]);
  return fields;
}

void ReadBestOf(const JsonCursor& best_of, bool stream, const engine::RequestLimits& limits,
                engine::RawParameters& raw) {
  best_of.Read(raw.choices);
  if (raw.choices <= 1) return;
  if (stream) best_of.Fail("must be 1 when streaming");
  if (!engine::Samples(raw, limits.defaults))
    best_of.Fail("must be 1 unless sampling; set `do_sample`");
  if (raw.seed) best_of.Fail("must be 1 when `seed` is set");
}

}  // namespace

http_api::GenerateCall ReadTgiCall(const JsonCursor& body, TgiRoute route,
                                   const http_api::ServedModel& model) {
  const bool is_root = route == TgiRoute::kRoot;
  http_api::RequestFields fields = FieldsOf(body);
  http_api::GenerateCall call{.dialect = http_api::Dialect::kTgi,
                              .stream = route == TgiRoute::kGenerateStream};
  if (route != TgiRoute::kGenerate && fields["stream"].Or(false)) call.stream = true;
  std::string inputs = fields["inputs"].Required().Or(std::string());
  if (absl::StrContains(inputs, "![](data:image/")) {
    fields["inputs"].Fail(
        absl::StrCat("has an image, which is not supported: ", http_api::kOnlyText));
  }

  engine::RawRequest& request = call.requests.emplace_back();
  engine::RawParameters& raw = request.parameters;
  raw.do_sample = !body["parameters"].is_set();
  raw.include_stop_sequence = true;
  http_api::ReadSharedFields(fields, model.info.limits, request);
  http_api::ChooseModel(fields["model"], model.info, raw.adapter_id);
  const JsonCursor scores_prompt = fields["decoder_input_details"];
  scores_prompt.Read(raw.decoder_input_details);
  if (call.stream && raw.decoder_input_details)
    scores_prompt.Fail("is not supported when streaming");
  ReadBestOf(fields["best_of"], call.stream, model.info.limits, raw);

  call.repeats_prompt = fields["return_full_text"].Or(is_root);
  call.format = MakeTgiFormat({.details = fields["details"].Or(false) || raw.decoder_input_details,
                               .in_list = is_root,
                               .text_prefix = call.repeats_prompt ? inputs : "",
                               .input_characters = text::CountCharacters(inputs)},
                              model);
  fields.RefuseUnread();
  request.prompt = std::move(inputs);
  return call;
}

// The body is that of /generate, whose other fields cannot change the tokens of a prompt.
TgiTokenizeCall ReadTgiTokenizeCall(const JsonCursor& body) {
  http_api::RequestFields fields = FieldsOf(body);
  TgiTokenizeCall call{.request = {.prompt = fields["inputs"].Required().Or(std::string())}};
  fields["add_special_tokens"].Read(call.request.add_special_tokens);
  const JsonCursor truncate = fields["truncate"];
  truncate.Read(call.keep);
  if (const JsonCursor special = body["parse_special"]; !special.Or(true)) {
    special.Fail("is not supported: special tokens in a prompt always count");
  }
  if (call.keep < 1) truncate.Fail("must be at least 1");
  return call;
}

}  // namespace nybble::tgi
