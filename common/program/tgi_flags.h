// The flags of text-generation-inference (TGI) that Nybble takes only so that existing command
// lines and manifests work.
#ifndef NYBBLE_COMMON_PROGRAM_TGI_FLAGS_H_
#define NYBBLE_COMMON_PROGRAM_TGI_FLAGS_H_

#include <vector>

#include "common/options.h"
#include "common/program/command_line.h"

namespace nybble {

// Hidden from --help. They must come after the flags that they are other spellings of.
std::vector<Flag> TgiFlags(ServeOptions& options);

}  // namespace nybble

#endif  // NYBBLE_COMMON_PROGRAM_TGI_FLAGS_H_
