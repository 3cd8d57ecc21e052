#include "router/http/tgi_requests.h"

#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "router/api/validation.h"
#include "router/http/request_fields.h"
#include "router/http/shared_fields.h"
#include "router/http/tgi_answers.h"
#include "router/text/unicode.h"

namespace nybble {
namespace {

// A field counts the same inside `parameters` and beside it.
RequestFields FieldsOf(const RequestField& body) {
  RequestFields fields(body);
  fields.Add(fields["parameters"]);
  return fields;
}

void ReadBestOf(const RequestField& best_of, bool stream, const RequestLimits& limits,
                RawParameters& raw) {
  best_of.Read(raw.choices);
  if (raw.choices <= 1) return;
  if (stream) best_of.Fail("must be 1 when streaming");
  if (!Samples(raw, limits.defaults)) best_of.Fail("must be 1 unless sampling; set `do_sample`");
  if (raw.seed) best_of.Fail("must be 1 when `seed` is set");
}

}  // namespace

GenerateCall ReadTgiCall(const RequestField& body, TgiRoute route, const ServedModel& model) {
  const bool is_root = route == TgiRoute::kRoot;
  RequestFields fields = FieldsOf(body);
  GenerateCall call{.dialect = Dialect::kTgi, .stream = route == TgiRoute::kGenerateStream};
  if (route != TgiRoute::kGenerate && fields["stream"].Or(false)) call.stream = true;
  std::string inputs = fields["inputs"].Required().Or(std::string());
  if (absl::StrContains(inputs, "![](data:image/")) {
    fields["inputs"].Fail(absl::StrCat("has an image, which is not supported: ", kOnlyText));
  }

  RawRequest& request = call.requests.emplace_back();
  RawParameters& raw = request.parameters;
  raw.do_sample = !body["parameters"].is_set();
  raw.include_stop_sequence = true;
  ReadSharedFields(fields, model.info.limits, request);
  const RequestField scores_prompt = fields["decoder_input_details"];
  scores_prompt.Read(raw.decoder_input_details);
  if (call.stream && raw.decoder_input_details)
    scores_prompt.Fail("is not supported when streaming");
  ReadBestOf(fields["best_of"], call.stream, model.info.limits, raw);

  call.format = MakeTgiFormat({.details = fields["details"].Or(false) || raw.decoder_input_details,
                               .in_list = is_root,
                               .text_prefix = fields["return_full_text"].Or(is_root) ? inputs : "",
                               .input_characters = CountCharacters(inputs)},
                              model);
  fields.RefuseUnread();
  request.prompt = std::move(inputs);
  return call;
}

// The body is that of /generate, whose other fields cannot change the tokens of a prompt.
TgiTokenizeCall ReadTgiTokenizeCall(const RequestField& body) {
  RequestFields fields = FieldsOf(body);
  TgiTokenizeCall call{.request = {.prompt = fields["inputs"].Required().Or(std::string())}};
  fields["add_special_tokens"].Read(call.request.add_special_tokens);
  const RequestField truncate = fields["truncate"];
  truncate.Read(call.keep);
  if (const RequestField special = body["parse_special"]; !special.Or(true)) {
    special.Fail("is not supported: special tokens in a prompt always count");
  }
  if (call.keep < 1) truncate.Fail("must be at least 1");
  return call;
}

}  // namespace nybble
