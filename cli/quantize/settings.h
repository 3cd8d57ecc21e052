// What `nybble quantize` is asked to do.
#ifndef NYBBLE_CLI_QUANTIZE_SETTINGS_H_
#define NYBBLE_CLI_QUANTIZE_SETTINGS_H_

#include <optional>
#include <string>

#include "common/options.h"

namespace nybble {

struct GptqSettings {
  int bits = 4;
  int group_size = 64;
  bool act_order = false;   // Inputs are grouped by the size of their activations.
  bool asymmetric = false;  // Otherwise every zero point is the middle code.
};

struct QuantizeSettings {
  ModelOptions model;
  std::string calibration;
  std::string output;
  GptqSettings gptq;
  int calibration_tokens = 131'072;
  int sequence_length = 2048;
  std::optional<int> threads;
};

}  // namespace nybble

#endif  // NYBBLE_CLI_QUANTIZE_SETTINGS_H_
