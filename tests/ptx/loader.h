// Stands in for the driver's loader. The objects that nvcc makes register their PTX with it, and a
// launch then runs the translation for the emulated GPU's generation.
//
// For negative controls, SIMT_PTX_CHANGE="OLD=>NEW" replaces each OLD in the PTX before that.
#ifndef NYBBLE_TESTS_PTX_LOADER_H_
#define NYBBLE_TESTS_PTX_LOADER_H_

#include <string>
#include <vector>

namespace ptx {

// Makes the emulated GPUs like a T4 for compute capability 7.5, and otherwise like an H100.
// Their cuBLASLt times as the faster above 64 rows. A SIMT_ variable still overrides each setting.
void EmulateRealGpus(int capability);

// The names of that generation's kernels that have not run in this process.
std::vector<std::string> KernelsThatNeverRan(int generation);

}  // namespace ptx

#endif  // NYBBLE_TESTS_PTX_LOADER_H_
