#include "router/text/parsers/tagged_reader.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace nybble::parsers {
namespace {

constexpr size_t kMostKeyBytes = 4096;
constexpr size_t kMostScalarBytes = 64;  // Where a string may stand, a longer text is no number.

}  // namespace

TaggedReader::TaggedReader(const ArgumentTags& tags, const Json& schema)
    : tags_(&tags), schema_(&schema) {
  for (const Json* object : Alternatives(schema)) {
    for (const auto& property : MemberOf(*object, "properties").items()) {
      if (!absl::StrContains(property.key(), tags.key_close)) continue;
      awkward_keys_.push_back(absl::StrCat(property.key(), tags.key_close));
    }
  }
}

Scan TaggedReader::Read(std::string_view& text, std::string& json) {
  Scan scan = Scan::kDone;
  while (scan == Scan::kDone && expects_ != Expects::kNothing) scan = ReadStep(text, json);
  return scan;
}

Scan TaggedReader::ReadStep(std::string_view& text, std::string& json) {
  Scan scan = Scan::kDone;
  switch (expects_) {
    case Expects::kKey:
      return ReadKey(text, json);
    case Expects::kPadding:
      if (ScanLiteral(tags_->padding, text) == Scan::kNeedsMore) return Scan::kNeedsMore;
      expects_ = type_->MayBe(ParameterType::kString) ? Expects::kUntypedValue : Expects::kJson;
      return scan;
    case Expects::kJson:
      scan = json_value_.Read(text, json);
      if (scan == Scan::kDone) expects_ = Expects::kValueClose;
      return scan;
    case Expects::kValueClose:
      TakeSpace(text);
      scan = ScanLiteral(tags_->value_close, text);
      if (scan == Scan::kDone) expects_ = Expects::kKey;
      return scan;
    default:
      return ReadText(text, json);
  }
}

Scan TaggedReader::ReadKey(std::string_view& text, std::string& json) {
  TakeSpace(text);
  if (text.starts_with("</")) {
    json += has_arguments_ ? "}" : "{}";
    expects_ = Expects::kNothing;
    return Scan::kDone;
  }
  std::string_view rest = text;
  if (const Scan scan = ScanLiteral(tags_->key_open, rest); scan != Scan::kDone) return scan;
  size_t key_bytes = FindStart(tags_->key_close, rest);
  if (key_bytes > kMostKeyBytes) return Scan::kMismatch;
  for (const std::string& closed : awkward_keys_) {
    std::string_view after = rest;
    const Scan scan = ScanLiteral(closed, after);
    if (scan == Scan::kNeedsMore) return scan;
    if (scan == Scan::kDone)
      key_bytes = std::max(key_bytes, closed.size() - tags_->key_close.size());
  }
  const std::string_view key = Take(key_bytes, rest);
  if (const Scan scan = ScanLiteral(tags_->key_close, rest); scan != Scan::kDone) return scan;
  if (const Scan scan = ScanPattern(tags_->value_open, rest); scan != Scan::kDone) return scan;
  text = rest;
  json += has_arguments_ ? ", " : "{";
  AppendQuoted(key, json);
  json += ": ";
  has_arguments_ = true;
  type_.emplace(*schema_, key);
  json_value_ = ValueReader(Notation::kJson);
  expects_ = Expects::kPadding;
  return Scan::kDone;
}

Scan TaggedReader::ReadText(std::string_view& text, std::string& json) {
  held_ += Take(FindStart(tags_->value_close, text), text);
  const Scan scan = ScanLiteral(tags_->value_close, text);
  if (expects_ == Expects::kUntypedValue && IsSurelyString()) {
    json += '"';
    expects_ = Expects::kString;
  }
  const std::string_view value = absl::StripSuffix(held_, tags_->padding);
  if (expects_ == Expects::kString) {
    AppendEscaped(value, json);
    held_.erase(0, value.size());
  }
  if (scan != Scan::kDone) return scan;
  json += expects_ == Expects::kString ? "\"" : type_->ToJson(value);
  held_.clear();
  expects_ = Expects::kKey;
  return scan;
}

bool TaggedReader::IsSurelyString() const {
  if (!type_->is_free_text()) return false;
  if (!type_->MayBe(ParameterType::kAny & ~ParameterType::kString)) return true;
  std::string_view start = std::string_view(held_).substr(0, kMostScalarBytes);
  TakeSpace(start);
  if (start.starts_with('[') && type_->MayBe(ParameterType::kList)) return false;
  if (start.starts_with('{') && type_->MayBe(ParameterType::kObject)) return false;
  return !start.empty() && held_.size() > kMostScalarBytes;
}

}  // namespace nybble::parsers
