#include "router/http/shared_fields.h"

#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "router/api/knob_fields.h"

namespace nybble {
namespace {

void ReadStop(const RequestField& field, RawParameters& raw) {
  if (field.json().is_string()) {
    field.Read(raw.stop.emplace_back());
  } else {
    field.Read(raw.stop);
  }
  std::erase(raw.stop, "");  // Forms send an empty string for none.
}

void ReadBiases(const RequestField& field, RawParameters& raw) {
  if (field.json().empty()) return;  // text_generation sends a list.
  field.ForEachMember([&](std::string_view key, const RequestField& bias) {
    TokenBias& entry = raw.logit_bias.emplace_back();
    if (!absl::SimpleAtoi(key, &entry.id)) field.Fail("must have token ids as its keys");
    bias.Read(entry.bias);
  });
}

}  // namespace

void RefuseMissingFeatures(const RequestField& fields) {
  for (const char* name : {"tools", "functions"}) fields[name].RefuseUnlessOff(kNoTools);
  for (const char* name : {"tool_choice", "function_call"}) {
    const RequestField choice = fields[name];
    if (choice.json() != "none" && choice.json() != "auto") choice.RefuseUnlessOff(kNoTools);
  }
  if (const RequestField format = fields["response_format"]; format["type"].json() != "text") {
    format.RefuseUnlessOff("Nybble does not constrain its output");
  }
  if (const RequestField kinds = fields["modalities"]; kinds.json() != Json::array({"text"})) {
    kinds.RefuseUnlessOff(kOnlyText);
  }
  for (const char* name : {"audio", "images"}) fields[name].RefuseUnlessOff(kOnlyText);
  fields["documents"].RefuseUnlessOff("put them into a message, or into `chat_template_kwargs`");
  for (const char* name : {"grammar", "guided_json", "guided_regex", "guided_choice",
                           "guided_grammar", "structured_outputs"}) {
    fields[name].RefuseUnlessOff("Nybble does not constrain its output");
  }
  fields["adapter_id"].RefuseUnlessOff("Nybble has no adapters; merge them into the weights");
  fields["watermark"].RefuseUnlessOff("Nybble adds no watermark");
  fields["suffix"].RefuseUnlessOff("put the model's fill-in tokens into the prompt");
  fields["chat_template"].RefuseUnlessOff("the server's --chat-template sets it");
}

void ReadSharedFields(const RequestField& fields, RawParameters& raw) {
  RefuseMissingFeatures(fields);
  ReadKnobs(fields, raw.knobs);
  ReadBiases(fields["logit_bias"], raw);
  fields["seed"].Read(raw.seed);

  ReadStop(fields.Either("stop", "stop_sequences"), raw);
  fields["stop_token_ids"].Read(raw.stop_token_ids);
  fields["ignore_eos"].Read(raw.ignore_eos);
  fields["cache_salt"].Read(raw.cache_salt);
}

}  // namespace nybble
