// gpu_bench linears|experts|attention|delta-rule|steps|gpus REQUEST
#include <iostream>
#include <map>
#include <string_view>

#include "absl/log/check.h"
#include "kernels/cuda/gpus.h"
#include "kernels/cuda/stream.h"
#include "tests/gpu/gpu_bench.h"

namespace nybble {
namespace {

Json DescribeGpus(const Json& /*request*/) {
  const absl::StatusOr<int> count = cuda::CountGpus();
  QCHECK_OK(count);
  const cuda::CudaDevice first = cuda::OpenCudaDevice({}).value();
  return {{"count", *count},
          {"first", first.backend->Description()},
          {"memory_bytes", first.stream->MeasureMemory().total}};
}

}  // namespace
}  // namespace nybble

int main(int argc, char** argv) {
  using nybble::Json;
  const std::map<std::string_view, Json (*)(const Json&)> commands = {
      {"linears", nybble::BenchLinears},     {"experts", nybble::BenchExperts},
      {"attention", nybble::BenchAttention}, {"delta-rule", nybble::BenchDeltaRule},
      {"steps", nybble::BenchSteps},         {"gpus", nybble::DescribeGpus}};
  QCHECK(argc == 3 && commands.contains(argv[1])) << "check.py runs this program";
  std::cout << commands.at(argv[1])(Json::parse(argv[2])) << '\n';
}
