// Writes JSON as it goes, so that an answer takes no more memory than its text.
#ifndef NYBBLE_COMMON_BASE_JSON_WRITER_H_
#define NYBBLE_COMMON_BASE_JSON_WRITER_H_

#include <concepts>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"

namespace nybble::inline base {

// The output has no character that any client takes for a line end, and is always valid UTF-8.
//
//   json.Object([&] { json.Member("id", 7); });
class JsonWriter {
 public:
  // Appends to `out`, which must outlive this object.
  explicit JsonWriter(std::string& out) : out_(out) {}

  void Value(std::nullptr_t) { Next() += "null"; }
  void Value(std::same_as<bool> auto value) { Next() += value ? "true" : "false"; }
  void Value(float value);  // In the fewest digits that give it back. Null unless finite.
  void Value(std::string_view text);

  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  void Value(Integer value) {
    absl::StrAppend(&Next(), value);
  }

  template <typename Inner>
  void Value(const std::optional<Inner>& value) {
    value ? Value(*value) : Value(nullptr);
  }

  // A value that is JSON text already. The guarantees above then rest with its writer.
  void Raw(std::string_view json) { Next() += json; }

  // Must be followed by one value.
  JsonWriter& Key(std::string_view key);

  template <typename Inner>
  void Member(std::string_view key, const Inner& value) {
    Key(key).Value(value);
  }

  void Object(std::invocable auto write_members) { Enclose('{', '}', write_members); }
  void List(std::invocable auto write_items) { Enclose('[', ']', write_items); }

  void List(const auto& items, auto write_item) {
    List([&] {
      for (const auto& item : items) write_item(item);
    });
  }

 private:
  std::string& Next() {
    if (std::exchange(needs_comma_, true)) out_ += ',';
    return out_;
  }

  void Enclose(char open, char close, auto& write) {
    Next() += open;
    needs_comma_ = false;
    write();
    out_ += close;
    needs_comma_ = true;
  }

  std::string& out_;
  bool needs_comma_ = false;
};

}  // namespace nybble::inline base

#endif  // NYBBLE_COMMON_BASE_JSON_WRITER_H_
