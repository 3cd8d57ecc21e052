#include "kernels/cuda/libraries.h"

#include <dlfcn.h>

#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace nybble::cuda {
namespace {

// The library stays loaded, so asking again costs nothing.
template <typename Function>
absl::Status Find(const std::string& file, const char* name, Function& function) {
  void* library = dlopen(file.c_str(), RTLD_NOW);
  function = library == nullptr ? nullptr : reinterpret_cast<Function>(dlsym(library, name));
  if (function != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot use ", file, " (", dlerror(), "); install it, or add its folder to LD_LIBRARY_PATH"));
}

std::string NcclFile() { return absl::StrCat("libnccl.so.", NCCL_MAJOR); }

}  // namespace

#define NYBBLE_FIND(name) ABSL_RETURN_IF_ERROR(Find(file, #name, library.name));

absl::StatusOr<CublasLibrary> LoadCublas() {
  const std::string file = absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR);
  CublasLibrary library = {};
  NYBBLE_CUBLAS_FUNCTIONS(NYBBLE_FIND)
  return library;
}

absl::StatusOr<NcclLibrary> LoadNccl() {
  const std::string file = NcclFile();
  NcclLibrary library = {};
  NYBBLE_NCCL_FUNCTIONS(NYBBLE_FIND)
  return library;
}

absl::StatusOr<int> NcclVersion() {
  decltype(&ncclGetVersion) get_version = nullptr;
  ABSL_RETURN_IF_ERROR(Find(NcclFile(), "ncclGetVersion", get_version));
  int version = 0;
  get_version(&version);
  return version;
}

}  // namespace nybble::cuda
