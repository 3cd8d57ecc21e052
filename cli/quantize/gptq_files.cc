#include "cli/quantize/gptq_files.h"

#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/str_replace.h"
#include "common/launch/command_line.h"
#include "nlohmann/json.hpp"
#include "shard/load/checkpoint/safetensors_writer.h"

namespace nybble::quantize {

// More engines read version 1 of the format ("gptq"), but it stores each zero point minus one, and
// so cannot hold a zero point of 0. Asymmetric checkpoints need that, and use version 2.
nlohmann::json GptqConfig(const GptqSettings& settings) {
  return {{"quant_method", "gptq"},
          {"checkpoint_format", settings.asymmetric ? "gptq_v2" : "gptq"},
          {"bits", settings.bits},
          {"group_size", settings.group_size},
          {"desc_act", settings.act_order},
          {"sym", !settings.asymmetric},
          {"lm_head", false},
          {"meta", {{"quantizer", {absl::StrReplaceAll(launch::VersionLine(), {{" ", ":"}})}}}}};
}

void TensorFile::AddCopy(std::string name, const load::TensorRecord& record) {
  if (record.strides.empty()) return tensors_.push_back({std::move(name), record});
  const size_t size = load::BytesOfDtype(record.dtype);
  const int64_t count =
      std::reduce(record.shape.begin(), record.shape.end(), int64_t{1}, std::multiplies());
  std::string bytes;
  for (int64_t element = 0; element < count; ++element) {
    int64_t offset = 0;
    for (int64_t rest = element, axis = std::ssize(record.shape) - 1; axis >= 0; --axis) {
      offset += rest % record.shape[axis] * record.strides[axis];
      rest /= record.shape[axis];
    }
    bytes += record.bytes.substr(offset * size, size);
  }
  Add(std::move(name), record.dtype, record.shape, bytes);
}

void TensorFile::AddFloats(std::string name, const std::vector<float>& values) {
  Add(std::move(name), "F32", {std::ssize(values)}, load::BytesOf(values));
}

void TensorFile::AddRounded(const std::string& module, const RoundedMatrix& matrix,
                            const GptqSettings& settings) {
  const int64_t outputs = matrix.outputs;
  const int64_t inputs = std::ssize(matrix.groups);
  const int64_t groups = std::ssize(matrix.scales) / outputs;
  const int fields = 32 / settings.bits;

  std::vector<uint32_t> codes(inputs / fields * outputs);
  for (int64_t input = 0; input < inputs; ++input) {
    for (int64_t output = 0; output < outputs; ++output) {
      codes[input / fields * outputs + output] |= uint32_t{matrix.codes[input * outputs + output]}
                                                  << input % fields * settings.bits;
    }
  }
  std::vector<uint32_t> zeros(groups * outputs / fields);
  for (size_t i = 0; i < matrix.zeros.size(); ++i) {
    const uint32_t stored = matrix.zeros[i] - (settings.asymmetric ? 0 : 1);
    zeros[i / fields] |= stored << i % fields * settings.bits;
  }
  Add(module + ".qweight", "I32", {inputs / fields, outputs}, load::BytesOf(codes));
  Add(module + ".qzeros", "I32", {groups, outputs / fields}, load::BytesOf(zeros));
  Add(module + ".scales", "F16", {groups, outputs}, load::BytesOf(matrix.scales));
  Add(module + ".g_idx", "I32", {inputs}, load::BytesOf(matrix.groups));
}

absl::Status TensorFile::Write(const std::filesystem::path& path) const {
  return load::WriteSafetensors(path, tensors_);
}

void TensorFile::Add(std::string name, std::string dtype, load::Shape shape,
                     std::string_view bytes) {
  tensors_.push_back(
      {std::move(name), {"", std::move(dtype), std::move(shape), contents_.emplace_back(bytes)}});
}

}  // namespace nybble::quantize
