#include "router/api/http/shared_fields.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "router/api/http/constraint_fields.h"
#include "router/engine/knob_fields.h"

namespace nybble::http_api {
namespace {

// Other servers write -1 for "choose it for me".
bool IsMinusOne(const JsonCursor& field) {
  return field.json().is_number() && field.json().get<double>() == -1;
}

void ReadStrings(const JsonCursor& field, std::vector<std::string>& strings) {
  if (field.json().is_string()) {
    field.Read(strings.emplace_back());
  } else {
    field.Read(strings);
  }
  std::erase(strings, "");  // Forms send an empty string for none.
}

// An object by token id or, as in llama.cpp, a list of pairs. A bias of false bans the token.
void ReadBiases(const JsonCursor& field, engine::RawParameters& raw) {
  const auto add = [&raw](TokenId id, const JsonCursor& bias) {
    if (bias.json().is_boolean() && !bias.Or(true)) {
      raw.bad_words_ids.push_back({id});
    } else {
      raw.logit_bias.push_back({id, bias.Or(0.0F)});
    }
  };
  if (!field.json().is_array()) {
    field.ForEachMember([&](std::string_view key, const JsonCursor& bias) {
      TokenId id = 0;
      if (!absl::SimpleAtoi(key, &id)) field.Fail("must have token ids as its keys");
      add(id, bias);
    });
    return;
  }
  field.ForEachItem([&](const JsonCursor& pair) {
    std::vector<JsonCursor> parts;
    if (pair.json().is_array() && pair.json().size() == 2) {
      pair.ForEachItem([&parts](const JsonCursor& part) { parts.push_back(part); });
    }
    if (parts.size() == 2 && parts[0].json().is_number()) {
      add(parts[0].Or(0), parts[1]);
    } else {
      pair.Fail("must be a token id and a bias, such as [15043, -1.5]");
    }
  });
}

// llama.cpp's penalties look at the last `repeat_last_n` tokens, and Nybble's at all of them.
void ReadPenaltyWindow(RequestFields& fields, const engine::RequestLimits& limits,
                       engine::RawParameters& raw) {
  constexpr std::pair<const char*, double> kPenaltiesOff[] = {
      {"repetition_penalty", 1}, {"frequency_penalty", 0}, {"presence_penalty", 0}};
  const JsonCursor field = fields["repeat_last_n"];
  const int window = field.Or(-1);
  if (window < 0 || window >= limits.max_total_tokens) return;
  // Front ends that write for many servers, and so use this name too, send 0 for no limit.
  if (window == 0 && fields.Has("repetition_penalty")) return;
  engine::KnobValues knobs = raw.knobs;
  // A window that a client always sends is no reason to refuse a penalty that it never asked for.
  if (raw.model_defaults && window == 0)
    knobs.insert(limits.defaults.knobs.begin(), limits.defaults.knobs.end());
  for (const auto& [name, off] : kPenaltiesOff) {
    if (!knobs.contains(name) || knobs[name] == off) continue;
    if (window > 0) field.Fail("is not supported: a penalty has no window, so set it to -1");
    raw.knobs[name] = off;
  }
}

void ReadLengths(RequestFields& fields, engine::RawParameters& raw, engine::FieldNames& names) {
  const JsonCursor older = fields.Get("max_new_tokens", names.max_new_tokens);
  const JsonCursor newer = fields.Get("max_completion_tokens", names.max_new_tokens);
  if (const JsonCursor& most = newer.is_set() ? newer : older; IsMinusOne(most)) {
    raw.usual_new_tokens.reset();
  } else {
    most.Read(raw.max_new_tokens);
  }
  fields.Get("min_new_tokens", names.min_new_tokens).Read(raw.min_new_tokens);

  const JsonCursor truncate = fields.Get("truncate", names.truncate);
  raw.truncates_to_fit = IsMinusOne(truncate);
  if (!raw.truncates_to_fit && truncate.json() != false) truncate.Read(raw.truncate);
}

}  // namespace

std::string ReadCacheKey(const JsonCursor& first, const JsonCursor& second) {
  const auto text = [](const JsonCursor& field) {
    const Json& json = field.json();  // Some clients name a user by a number or an object.
    return json.is_null() || json.is_string() ? field.Or(std::string()) : json.dump();
  };
  std::string key = text(first);
  const std::string other = text(second);
  if (other.empty() || other == key) return key;
  if (!key.empty()) key += '\0';
  return key + other;
}

void ReadSharedFields(RequestFields& fields, const engine::RequestLimits& limits,
                      engine::RawRequest& request) {
  engine::RawParameters& raw = request.parameters;
  fields["add_special_tokens"].Read(request.add_special_tokens);
  ReadLengths(fields, raw, request.names);

  fields["do_sample"].Read(raw.do_sample);
  fields["model_defaults"].Read(raw.model_defaults);
  ReadStrings(fields["model_defaults_except"], raw.model_defaults_except);
  engine::ReadKnobs(fields, raw.knobs);
  ReadPenaltyWindow(fields, limits, raw);
  if (const JsonCursor seed = fields["seed"]; !IsMinusOne(seed)) seed.Read(raw.seed);
  fields["allowed_token_ids"].Read(raw.allowed_token_ids);
  ReadStrings(fields["bad_words"], raw.bad_words);
  fields["bad_words_ids"].Read(raw.bad_words_ids);
  ReadBiases(fields["logit_bias"], raw);
  raw.constraint = ReadConstraint(fields);

  ReadStrings(fields["stop"], raw.stop);
  fields["stop_token_ids"].Read(raw.stop_token_ids);
  fields["ignore_eos"].Read(raw.ignore_eos);
  fields["include_stop_sequence"].Read(raw.include_stop_sequence);
  fields["skip_special_tokens"].Read(raw.skip_special_tokens);
  fields.Get("top_n_tokens", request.names.top_n_tokens).Read(raw.top_n_tokens);

  fields["adapter_id"].Read(raw.adapter_id);
  raw.cache_salt = ReadCacheKey(fields["cache_salt"], fields["extra_key"]);
  raw.user = ReadCacheKey(fields["user"], fields["safety_identifier"]);
}

}  // namespace nybble::http_api
