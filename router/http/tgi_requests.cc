#include "router/http/tgi_requests.h"

#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "router/api/validation.h"
#include "router/http/shared_fields.h"
#include "router/http/tgi_answers.h"
#include "router/text/unicode.h"

namespace nybble {
namespace {

RawParameters ReadParameters(const RequestField& fields, bool stream) {
  RawParameters raw{.do_sample = !fields.is_set(), .include_stop_sequence = true};
  ReadSharedFields(fields, raw);
  fields["max_new_tokens"].Read(raw.max_new_tokens);
  fields["min_new_tokens"].Read(raw.min_new_tokens);
  fields["do_sample"].Read(raw.do_sample);
  fields["truncate"].Read(raw.truncate);
  fields["top_n_tokens"].Read(raw.top_n_tokens);
  fields["decoder_input_details"].Read(raw.decoder_input_details);
  if (stream && raw.decoder_input_details) {
    fields["decoder_input_details"].Fail("is not supported when streaming");
  }

  const RequestField best_of = fields["best_of"];
  best_of.Read(raw.choices);
  if (raw.choices > 1) {
    if (stream) best_of.Fail("must be 1 when streaming");
    if (!Samples(raw)) best_of.Fail("must be 1 unless sampling; set `do_sample`");
    if (raw.seed) best_of.Fail("must be 1 when `seed` is set");
  }
  return raw;
}

}  // namespace

GenerateCall ReadTgiCall(const RequestField& body, TgiRoute route, const ServedModel& model) {
  const bool is_root = route == TgiRoute::kRoot;
  const RequestField fields = body["parameters"];
  GenerateCall call{
      .dialect = Dialect::kTgi,
      .stream = is_root ? body["stream"].Or(false) : route == TgiRoute::kGenerateStream};
  std::string inputs = body["inputs"].Required().Or(std::string());
  RefuseMissingFeatures(body);
  if (absl::StrContains(inputs, "![](data:image/")) {
    body["inputs"].Fail(absl::StrCat("has an image, which is not supported: ", kOnlyText));
  }
  RawParameters raw = ReadParameters(fields, call.stream);
  body["cache_salt"].Read(raw.cache_salt);  // Where OpenAI's routes have it.
  call.format = MakeTgiFormat({.details = fields["details"].Or(false) || raw.decoder_input_details,
                               .in_list = is_root,
                               .text_prefix = fields["return_full_text"].Or(is_root) ? inputs : "",
                               .input_characters = CountCharacters(inputs)},
                              model);
  call.requests.push_back({.prompt = std::move(inputs), .parameters = std::move(raw)});
  return call;
}

}  // namespace nybble
