// Splits PTX into words, numbers, strings and single marks, and leaves out the comments.
#ifndef NYBBLE_TESTS_PTX_TOKENS_H_
#define NYBBLE_TESTS_PTX_TOKENS_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace ptx {

class Tokens {
 public:
  explicit Tokens(std::string_view text);

  // Empty at the end of the text. A word includes its dots, as in "add.s32" or "%tid.x".
  std::string_view next() const { return next_; }
  bool NextIsName() const;
  std::string_view Take();

  // Takes the next token if it is `token`.
  bool Accept(std::string_view token);
  absl::Status Expect(std::string_view token);
  absl::StatusOr<std::string_view> TakeName();
  // Decimal or hexadecimal, without a sign.
  absl::StatusOr<uint64_t> TakeNumber();

  // Says that the next token is not what was `expected`.
  absl::Status Unexpected(std::string_view expected) const;

 private:
  std::string_view text_;
  std::string_view next_;
};

}  // namespace ptx

#endif  // NYBBLE_TESTS_PTX_TOKENS_H_
