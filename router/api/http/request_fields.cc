#include "router/api/http/request_fields.h"

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/log/check.h"
#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace nybble::http_api {
namespace {

constexpr size_t kMaxUnknownNames = 256;
constexpr size_t kMaxUnknownNameBytes = 64;

void LogUnknownOnce(std::string_view name) {
  static std::mutex mutex;
  static auto& logged = *new absl::flat_hash_set<std::string>;
  name = name.substr(0, kMaxUnknownNameBytes);
  bool is_last = false;
  {
    const std::scoped_lock lock(mutex);
    if (logged.size() == kMaxUnknownNames || !logged.emplace(name).second) return;
    is_last = logged.size() == kMaxUnknownNames;
  }
  LOG(WARNING) << "Ignoring the unknown request field \"" << absl::CHexEscape(name) << '"'
               << (is_last ? "; no more such names will be logged" : "");
}

}  // namespace

RequestFields::RequestFields(const JsonCursor& object, std::string_view own)
    : object_(object), own_(own) {
  Add(object);
}

void RequestFields::Add(const JsonCursor& object) {
  object.ForEachMember([this](std::string_view name, const JsonCursor& field) {
    if (!field.is_set()) return;
    for (const std::string_view own : absl::StrSplit(own_, ' ', absl::SkipEmpty())) {
      if (name == own) return;
    }
    if (const KnownField* known = FindField(name)) {
      members_.push_back({known, field});
    } else {
      LogUnknownOnce(name);
    }
  });
}

JsonCursor RequestFields::operator[](std::string_view name) {
  std::string_view spelling;
  return Get(name, spelling);
}

JsonCursor RequestFields::Get(std::string_view name, std::string_view& spelling) {
  const KnownField* known = FindField(name);
  CHECK(known != nullptr && known->rule->support == FieldSupport::kWorks) << name;
  const Member* chosen = nullptr;
  for (Member& member : members_) {
    if (member.known->rule != known->rule) continue;
    member.was_read = true;
    if (chosen == nullptr || chosen->is_off()) {
      chosen = &member;
    } else if (!member.is_off() && member.field.json() != chosen->field.json()) {
      member.field.Fail(
          absl::StrCat("differs from `", chosen->field.path(), "`, which means the same"));
    }
  }
  if (chosen == nullptr) return object_[name];
  spelling = chosen->known->name;
  return chosen->field;
}

bool RequestFields::Has(std::string_view name) const {
  return std::ranges::any_of(members_,
                             [name](const Member& member) { return member.known->name == name; });
}

void RequestFields::RefuseUnread() const {
  for (const Member& member : members_) {
    if (member.was_read || member.is_off()) continue;
    const FieldRule& rule = *member.known->rule;
    const bool works = rule.support == FieldSupport::kWorks;
    member.field.Fail(absl::StrCat("is not supported", works ? " here: " : ": ", rule.advice));
  }
}

}  // namespace nybble::http_api
