#include "tests/ptx/loader.h"

#include <cuda_runtime_api.h>
#include <fatbinary_section.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tests/ptx/translator.h"
#include "tests/ptx/warp.h"
#include "tests/simt/machine.h"

namespace ptx {
namespace {

// The texts of PTX in an uncompressed fat binary, each of which ends at a zero byte.
std::vector<std::string_view> PtxIn(const __fatBinC_Wrapper_t& wrapper) {
  CHECK_EQ(wrapper.magic, FATBINC_MAGIC);
  constexpr size_t kHeaderBytes = 16;  // Its second half is the size of what follows.
  const std::string_view image(reinterpret_cast<const char*>(wrapper.data),
                               kHeaderBytes + wrapper.data[1]);
  std::vector<std::string_view> texts;
  for (const std::string_view piece : absl::StrSplit(image, '\0')) {
    if (piece.find("\n.target ") != std::string_view::npos) texts.push_back(piece);
  }
  CHECK(!texts.empty()) << "an object holds no uncompressed PTX";
  return texts;
}

void PlantChange(std::string_view change, std::vector<std::string>& texts) {
  const std::vector<std::string_view> sides = absl::StrSplit(change, "=>");
  QCHECK(sides.size() == 2) << "SIMT_PTX_CHANGE takes OLD=>NEW";
  int replaced = 0;
  for (std::string& text : texts) replaced += absl::StrReplaceAll({{sides[0], sides[1]}}, &text);
  QCHECK(replaced > 0) << "SIMT_PTX_CHANGE names '" << sides[0] << "', which is not in the PTX";
}

class Loader {
 public:
  using Kernels = std::map<std::string, RunnableKernel, std::less<>>;  // By mangled name.

  static Loader& Get() {
    static absl::NoDestructor<Loader> loader;
    return *loader;
  }

  // These two are called before main.
  void AddObject(const __fatBinC_Wrapper_t& wrapper) { objects_.push_back(&wrapper); }
  void AddStub(const void* stub, std::string_view name) { names_of_stubs_[stub] = name; }

  // Host code names a kernel by the address of the stub that nvcc has made for it.
  const simt::KernelEntry* Find(const void* stub) {
    const Kernels& kernels = KernelsOf(simt::TheMachine().Generation());
    const auto found = kernels.find(names_of_stubs_.at(stub));
    CHECK(found != kernels.end()) << "the PTX lacks " << names_of_stubs_.at(stub);
    return &found->second;
  }

  const Kernels& KernelsOf(int generation) {
    const std::scoped_lock lock(mutex_);
    Kernels& kernels = generations_[generation];
    if (!kernels.empty()) return kernels;
    for (const std::string& text : TextsOf(generation)) {
      absl::StatusOr<std::vector<Kernel>> translated = Translate(text);
      LOG_IF(QFATAL, !translated.ok()) << translated.status().message();
      for (Kernel& kernel : *translated) {
        const std::string name = kernel.name;
        kernels.try_emplace(name, std::move(kernel));
      }
    }
    return kernels;
  }

 private:
  std::vector<std::string> TextsOf(int generation) const {
    const std::string target = absl::StrCat("\n.target sm_", generation, "\n");
    std::vector<std::string> texts;
    for (const __fatBinC_Wrapper_t* object : objects_) {
      for (const std::string_view text : PtxIn(*object)) {
        if (text.find(target) != std::string_view::npos) texts.emplace_back(text);
      }
    }
    LOG_IF(QFATAL, texts.empty()) << "This program has no PTX for compute capability "
                                  << simt::TheMachine().capability
                                  << "; set SIMT_CAPABILITY to 75 or 90";
    if (const char* change = std::getenv("SIMT_PTX_CHANGE")) PlantChange(change, texts);
    return texts;
  }

  std::vector<const __fatBinC_Wrapper_t*> objects_;
  std::map<const void*, std::string_view> names_of_stubs_;
  std::mutex mutex_;
  std::map<int, Kernels> generations_;
};

// Whole programs get real GPUs' sizes too.
[[maybe_unused]] const bool kEmulatesRealGpus = [] {
  EmulateRealGpus(simt::TheMachine().capability);
  return true;
}();

}  // namespace

void EmulateRealGpus(int capability) {
  simt::Machine& machine = simt::TheMachine();
  machine.capability = capability;
  const bool is_turing = capability == 75;
  const auto set_default = [](const char* variable, int& setting, int value) {
    if (std::getenv(variable) == nullptr) setting = value;
  };
  set_default("SIMT_MULTIPROCESSORS", machine.multiprocessors, is_turing ? 40 : 132);
  set_default("SIMT_MEMORY_MIB", machine.memory_mib, (is_turing ? 16 : 80) << 10);
  // The double is several times faster than translated PTX, which shortens a server's warm-up.
  set_default("SIMT_LIBRARY_WINS_ABOVE", machine.library_wins_above, 64);
}

std::vector<std::string> KernelsThatNeverRan(int generation) {
  std::vector<std::string> names;
  for (const auto& [mangled, kernel] : Loader::Get().KernelsOf(generation)) {
    if (!kernel.has_run()) names.emplace_back(kernel.name);
  }
  return names;
}

}  // namespace ptx

// NOLINTBEGIN(readability-identifier-naming): these are the names of CUDA and of the linker.
extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  ptx::Loader::Get().AddObject(*static_cast<const __fatBinC_Wrapper_t*>(wrapper));
  return static_cast<void**>(wrapper);  // Any handle will do.
}
void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
void __cudaUnregisterFatBinary(void** /*handle*/) {}

void __cudaRegisterFunction(void** /*handle*/, const char* stub, char* /*device_function*/,
                            const char* name, int /*thread_limit*/, uint3* /*thread*/,
                            uint3* /*block*/, dim3* /*block_size*/, dim3* /*grid_size*/,
                            int* /*warp_size*/) {
  ptx::Loader::Get().AddStub(stub, name);
}

// The stubs' bodies refer to these, but only the <<<>>> syntax would run them.
void __cudaPopCallConfiguration() { LOG(FATAL) << "a kernel is launched through its stub"; }
void __cudaGetKernel() { __cudaPopCallConfiguration(); }
void __cudaLaunchKernel() { __cudaPopCallConfiguration(); }
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {  // CUDA 12.
  __cudaPopCallConfiguration();
  return cudaErrorNotSupported;
}

// The linker sends the host code's calls here, and __real_ names the emulator's functions.
decltype(cudaFuncSetAttribute) __real_cudaFuncSetAttribute;
decltype(cudaLaunchKernelExC) __real_cudaLaunchKernelExC;

cudaError_t __wrap_cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return __real_cudaFuncSetAttribute(ptx::Loader::Get().Find(stub), attribute, value);
}

cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                       void** args) {
  return __real_cudaLaunchKernelExC(config, ptx::Loader::Get().Find(stub), args);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
