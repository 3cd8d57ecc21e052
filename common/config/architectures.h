// How each architecture's config.json describes it. docs/adding-a-model.md adds one.
#ifndef NYBBLE_COMMON_CONFIG_ARCHITECTURES_H_
#define NYBBLE_COMMON_CONFIG_ARCHITECTURES_H_

#include "common/config/fields.h"
#include "common/model_config.h"

namespace nybble {

// All but RoPE, the EOS ids and the checksum.
ModelConfig ParseArchitecture(const Fields& fields);

}  // namespace nybble

#endif  // NYBBLE_COMMON_CONFIG_ARCHITECTURES_H_
