#include "router/text/tokenizer/tokenizer.h"

#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "router/text/tokenizer/encoder.h"
#include "router/text/tokenizer/pipeline.h"
#include "router/text/tokenizer/unicode.h"

namespace nybble::text {

Tokenizer::Tokenizer(Pipeline pipeline)
    : pipeline_(std::make_unique<const Pipeline>(std::move(pipeline))) {}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(const source::ModelSource& model) {
  ABSL_ASSIGN_OR_RETURN(Pipeline pipeline, ReadPipeline(model));
  return std::unique_ptr<Tokenizer>(new Tokenizer(std::move(pipeline)));
}

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::LoadFor(source::LoadFormat format,
                                                              const source::ModelSource& model) {
  absl::StatusOr<std::unique_ptr<Tokenizer>> tokenizer = Load(model);
  if (!absl::IsNotFound(tokenizer.status()) || format != source::LoadFormat::kDummy)
    return tokenizer;
  LOG(INFO) << "The model has no tokenizer, so each byte is a token";
  return Bytes();
}

std::unique_ptr<Tokenizer> Tokenizer::Bytes() {
  return std::unique_ptr<Tokenizer>(new Tokenizer(BytePipeline()));
}

absl::StatusOr<Encoding> Tokenizer::Encode(std::string_view text,
                                           const EncodeOptions& options) const {
  if (text.size() > kMaxEncodeBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the text is larger than the limit of ", kMaxEncodeBytes >> 20, " MiB"));
  }
  if (const size_t valid = ValidUtf8Size(text); valid < text.size()) {
    return absl::InvalidArgumentError(absl::StrCat("the text is not valid UTF-8 at byte ", valid));
  }
  return RunPipeline(*pipeline_, text, options);
}

std::string_view Tokenizer::TokenBytes(TokenId id) const {
  if (id < 0 || id >= vocab_size()) return {};
  return pipeline_->tokens[id].bytes;
}

std::string_view Tokenizer::OpeningBytes(TokenId id) const {
  const auto entry = pipeline_->opening_bytes.find(id);
  return entry == pipeline_->opening_bytes.end() ? TokenBytes(id) : entry->second;
}

bool Tokenizer::has_byte_fallback() const { return pipeline_->decoder.has_byte_fallback(); }

bool Tokenizer::IsSpecial(TokenId id) const {
  return id >= 0 && id < vocab_size() && pipeline_->tokens[id].special;
}

std::optional<TokenId> Tokenizer::bos() const { return pipeline_->bos; }
std::optional<TokenId> Tokenizer::eos() const { return pipeline_->eos; }

std::span<const TokenId> Tokenizer::prefix() const { return pipeline_->post_processor.prefix(); }
std::span<const TokenId> Tokenizer::suffix() const { return pipeline_->post_processor.suffix(); }

std::span<const TokenId> Tokenizer::added_ids() const { return pipeline_->added_ids; }

int Tokenizer::vocab_size() const { return static_cast<int>(pipeline_->tokens.size()); }

size_t Tokenizer::max_token_bytes() const { return pipeline_->max_token_bytes; }

}  // namespace nybble::text
