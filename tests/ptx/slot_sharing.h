// PTX has a new register for nearly every value. With a slot for each, a warp would overflow the
// host's caches.
#ifndef NYBBLE_TESTS_PTX_SLOT_SHARING_H_
#define NYBBLE_TESTS_PTX_SLOT_SHARING_H_

#include "tests/ptx/kernel.h"

namespace ptx {

// Renumbers the slots, so that values that live and die within one basic block take turns in a few.
void ShareSlots(Kernel& kernel);

}  // namespace ptx

#endif  // NYBBLE_TESTS_PTX_SLOT_SHARING_H_
