#include "router/text/tokenizer.h"

#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "router/text/pipeline.h"
#include "router/text/unicode.h"

namespace nybble {
namespace {

std::vector<ByteSpan> CharacterOfEachByte(std::string_view text) {
  std::vector<ByteSpan> origins;
  origins.reserve(text.size());
  while (origins.size() < text.size()) {
    const size_t start = origins.size();
    const size_t stop = start + CharacterAt(text, start).size;
    origins.resize(stop, {.start = start, .stop = stop});
  }
  return origins;
}

// Takes one text through the stages of a pipeline.
class Encoder {
 public:
  Encoder(const Pipeline& pipeline, std::string_view input) : pipeline_(pipeline), input_(input) {}

  absl::StatusOr<Encoding> Run(EncodeOptions options) && {
    std::vector<ByteSpan> origins;
    if (options.with_spans) origins = CharacterOfEachByte(input_);
    ABSL_RETURN_IF_ERROR(pipeline_.raw_tokens.Split(
        {.text = input_,
         .origins = origins,
         .opening_bytes = input_.empty() ? 0 : CharacterAt(input_, 0).size},
        [this](TokenId id, Piece piece) { Emit(id, piece.text, piece.origins); },
        [this](Piece piece) { return EncodeText(piece); }));
    if (options.add_special_tokens) {
      pipeline_.post_processor.AddSpecialTokens(encoding_, options.with_spans);
    }
    return std::move(encoding_);
  }

 private:
  absl::Status EncodeText(Piece text) {
    PieceBuffer storage;
    return pipeline_.normalized_tokens.Split(
        pipeline_.normalizer.Apply(text, storage),
        [this](TokenId id, Piece piece) { Emit(id, piece.text, piece.origins); },
        [this](Piece piece) {
          return pipeline_.pre_tokenizer.Split(piece, [this](Piece word) {
            return std::visit([&](const auto& model) { return EncodeWord(model, word); },
                              pipeline_.model);
          });
        });
  }

  // As in `tokenizers`, a dropped character makes the later spans of its word start early.
  absl::Status EncodeWord(const Bpe& model, Piece word) {
    model.Tokenize(word.text, workspace_);
    size_t offset = 0;
    for (const Bpe::Symbol& symbol : workspace_.symbols) {
      Emit(symbol.id, model.spellings()[symbol.id],
           word.Slice(offset, offset + symbol.size).origins);
      offset += symbol.size;
    }
    return absl::OkStatus();
  }

  absl::Status EncodeWord(const SentencePiece& model, Piece word) {
    return model.Tokenize(word, [&](TokenId id, ByteSpan span) {
      Emit(id, model.Spelling(id), word.Slice(span.start, span.stop).origins);
    });
  }

  void Emit(TokenId id, std::string_view spelling, std::span<const ByteSpan> origins) {
    encoding_.ids.push_back(id);
    if (origins.empty()) return;
    const ByteSpan span{.start = origins.front().start, .stop = origins.back().stop};
    encoding_.spans.push_back(
        pipeline_.post_processor.Trim(input_, span, spelling, encoding_.spans.empty()));
  }

  const Pipeline& pipeline_;
  std::string_view input_;
  Bpe::Workspace workspace_;
  Encoding encoding_;
};

}  // namespace

Tokenizer::Tokenizer(Pipeline pipeline)
    : pipeline_(std::make_unique<const Pipeline>(std::move(pipeline))) {}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(const std::filesystem::path& folder) {
  absl::StatusOr<Pipeline> pipeline = ReadPipeline(folder / "tokenizer.json");
  if (std::error_code error; absl::IsNotFound(pipeline.status()) &&
                             std::filesystem::exists(folder / "tokenizer.model", error)) {
    pipeline = ReadSentencePiecePipeline(folder);
  }
  if (absl::IsNotFound(pipeline.status())) {
    return absl::NotFoundError(absl::StrCat(
        folder.string(),
        " has no tokenizer.json or tokenizer.model. Copy one from the model's repository,",
        " or write it with transformers: "
        "AutoTokenizer.from_pretrained(model).save_pretrained(folder)"));
  }
  ABSL_RETURN_IF_ERROR(pipeline.status());
  return std::unique_ptr<Tokenizer>(new Tokenizer(*std::move(pipeline)));
}

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::LoadFor(LoadFormat format,
                                                              const std::filesystem::path& folder) {
  absl::StatusOr<std::unique_ptr<Tokenizer>> tokenizer = Load(folder);
  if (!absl::IsNotFound(tokenizer.status()) || format != LoadFormat::kDummy) return tokenizer;
  LOG(INFO) << "The model has no tokenizer, so each byte is a token";
  return Bytes();
}

std::unique_ptr<Tokenizer> Tokenizer::Bytes() {
  return std::unique_ptr<Tokenizer>(new Tokenizer(BytePipeline()));
}

absl::StatusOr<Encoding> Tokenizer::Encode(std::string_view text, EncodeOptions options) const {
  if (text.size() > kMaxEncodeBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the text is larger than the limit of ", kMaxEncodeBytes >> 20, " MiB"));
  }
  if (const size_t valid = ValidUtf8Size(text); valid < text.size()) {
    return absl::InvalidArgumentError(absl::StrCat("the text is not valid UTF-8 at byte ", valid));
  }
  return Encoder(*pipeline_, text).Run(options);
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

int Tokenizer::vocab_size() const { return static_cast<int>(pipeline_->tokens.size()); }

size_t Tokenizer::max_token_bytes() const { return pipeline_->max_token_bytes; }

}  // namespace nybble
