// Everything that tokenizer.json describes, checked and ready to run.
#ifndef NYBBLE_ROUTER_TEXT_PIPELINE_H_
#define NYBBLE_ROUTER_TEXT_PIPELINE_H_

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "router/text/added_tokens.h"
#include "router/text/bpe.h"
#include "router/text/normalizer.h"
#include "router/text/post_processor.h"
#include "router/text/pre_tokenizer.h"

namespace nybble {

struct Pipeline {
  struct Token {
    std::string bytes;
    bool special = false;
  };

  // The stages, in the order in which text meets them.
  AddedTokenMatcher raw_tokens;
  Normalizer normalizer;
  AddedTokenMatcher normalized_tokens;
  PreTokenizer pre_tokenizer;
  Bpe model;
  PostProcessor post_processor;

  std::vector<Token> tokens;  // What each id decodes to.
  size_t max_token_bytes = 0;
};

// The file's `truncation` and `padding` are left over from training and do not apply to prompts.
absl::StatusOr<Pipeline> ReadPipeline(const std::filesystem::path& path);

// A byte is a token.
Pipeline BytePipeline();

}  // namespace nybble

#endif  // NYBBLE_ROUTER_TEXT_PIPELINE_H_
