// Kernels are compiled with -fsanitize=thread,alignment but not linked with those run-times. The
// compiler then calls these at every memory access.
#include <cstddef>

#include "tests/simt/grid.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

#define SIMT_HOOKS(bytes)                                    \
  void __tsan_read##bytes(void* address) {                   \
    simt::CheckAccess(address, bytes, simt::Access::kRead);  \
  }                                                          \
  void __tsan_write##bytes(void* address) {                  \
    simt::CheckAccess(address, bytes, simt::Access::kWrite); \
  }

SIMT_HOOKS(1)
SIMT_HOOKS(2)
SIMT_HOOKS(4)
SIMT_HOOKS(8)
SIMT_HOOKS(16)

void __tsan_read_range(void* address, size_t bytes) {
  simt::CheckAccess(address, bytes, simt::Access::kRead);
}
void __tsan_write_range(void* address, size_t bytes) {
  simt::CheckAccess(address, bytes, simt::Access::kWrite);
}
void __tsan_init() {}

void __ubsan_handle_type_mismatch_v1(void* /*source*/, void* /*address*/) {
  simt::Fault("an access is misaligned");
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
