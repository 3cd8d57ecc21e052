#include "tests/simt/machine.h"

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"

namespace simt {

Machine::Machine() : driver(CUDART_VERSION) {
  for (const auto& [name, setting] : {std::pair{"SIMT_GPUS", &gpus},
                                      {"SIMT_CAPABILITY", &capability},
                                      {"SIMT_DRIVER", &driver},
                                      {"SIMT_MEMORY_MIB", &memory_mib},
                                      {"SIMT_LIBRARY_WINS", &library_wins},
                                      {"SIMT_FAULT_AT_GRAPH", &fault_at_graph}}) {
    if (const char* value = std::getenv(name)) CHECK(absl::SimpleAtoi(value, setting)) << name;
  }
}

int Machine::Generation() const {
  for (const int generation : {90, 89, 80}) {
    if (capability >= generation) return generation;
  }
  return 75;
}

Machine& TheMachine() {
  static Machine machine;
  return machine;
}

Counts& TheCounts() {
  static Counts counts;
  return counts;
}

}  // namespace simt
