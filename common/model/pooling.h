// How an embedding model makes one vector of a text's final hidden states.

#ifndef NYBBLE_COMMON_MODEL_POOLING_H_
#define NYBBLE_COMMON_MODEL_POOLING_H_

#include <string>
#include <string_view>

namespace nybble::inline model {

struct Pooling {
  enum class Mode {
    kLastToken,
    kMean,
    kWeightedMean,  // The token at position i weighs i + 1.
    kSumOverRoot,   // The sum, divided by the square root of the length.
    kMax,
  };

  // As sentence-transformers spells it.
  constexpr std::string_view ModeName() const {
    switch (mode) {
      case Mode::kLastToken:
        return "lasttoken";
      case Mode::kMean:
        return "mean";
      case Mode::kWeightedMean:
        return "weightedmean";
      case Mode::kSumOverRoot:
        return "mean_sqrt_len_tokens";
      case Mode::kMax:
        return "max";
    }
    return "";
  }

  Mode mode = Mode::kLastToken;
  bool normalizes = false;     // To a Euclidean length of 1.
  int dimensions = 0;          // The model's hidden size, unless its files keep fewer.
  std::string default_prompt;  // Precedes every text.
};

}  // namespace nybble::inline model

#endif  // NYBBLE_COMMON_MODEL_POOLING_H_
