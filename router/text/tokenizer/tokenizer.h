// Turns text into token ids as a model's files describe.
#ifndef NYBBLE_ROUTER_TEXT_TOKENIZER_TOKENIZER_H_
#define NYBBLE_ROUTER_TEXT_TOKENIZER_TOKENIZER_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/token_id.h"
#include "common/model/source/model_options.h"
#include "common/model/source/model_source.h"
#include "router/text/tokenizer/encoding.h"

namespace nybble::text {

struct Pipeline;

inline constexpr size_t kMaxEncodeBytes = size_t{64} << 20;

// Immutable, so any number of threads may share one.
class Tokenizer {
 public:
  // Reads the model's vocabulary and applies its tokenizer's settings.
  // Gives NOT_FOUND if there is none, UNIMPLEMENTED naming a feature that is not supported, and
  // INVALID_ARGUMENT for a malformed file.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Load(const source::ModelSource& model);

  // The same, except that a model with random weights and no tokenizer gets Bytes.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> LoadFor(source::LoadFormat format,
                                                            const source::ModelSource& model);

  // A byte is a token, with ids 0 to 255.
  static std::unique_ptr<Tokenizer> Bytes();

  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;
  ~Tokenizer();

  // Invalid UTF-8, or more than kMaxEncodeBytes, gives INVALID_ARGUMENT. More tokens than
  // `options.max_tokens` give OUT_OF_RANGE, and `options.abandoned` can give CANCELLED.
  absl::StatusOr<Encoding> Encode(std::string_view text, const EncodeOptions& options = {}) const;

  // What a token stands for, which may be part of a character. Empty outside the vocabulary.
  std::string_view TokenBytes(TokenId id) const;
  // The same for the first token of a text, which may lose the space that encoding put before it.
  std::string_view OpeningBytes(TokenId id) const;
  bool IsSpecial(TokenId id) const;

  // The files' `bos_token` and `eos_token`.
  std::optional<TokenId> bos() const;
  std::optional<TokenId> eos() const;

  // What `add_special_tokens` puts before a text: usually BOS, or nothing.
  std::span<const TokenId> prefix() const;
  // And after it: EOS for many embedding models, and otherwise nothing.
  std::span<const TokenId> suffix() const;

  // The tokens that are matched as whole strings, special or not.
  std::span<const TokenId> added_ids() const;

  // Whether the parts of a character are tokens such as <0xF0>.
  bool has_byte_fallback() const;

  // One more than the largest id, added tokens included.
  int vocab_size() const;

  // The size of the longest text that spells one token.
  size_t max_token_bytes() const;

 private:
  explicit Tokenizer(Pipeline pipeline);

  std::unique_ptr<const Pipeline> pipeline_;
};

}  // namespace nybble::text

#endif  // NYBBLE_ROUTER_TEXT_TOKENIZER_TOKENIZER_H_
