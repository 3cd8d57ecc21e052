// dump_weights MODEL OUT.safetensors [--quantize NAME]: loads a model as one shard, and writes the
// matrices that a back end would multiply by, as fp32 and in the checkpoint's order of channels.
#include <deque>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/logging.h"
#include "common/launch/serve_flags.h"
#include "common/model/source/folder_source.h"
#include "common/model/source/model_settings.h"
#include "kernels/reference/ops.h"
#include "kernels/reference/reference_backend.h"
#include "shard/blocks/decoder.h"
#include "shard/load/checkpoint/safetensors_writer.h"
#include "shard/load/load_weights.h"

namespace nybble {
namespace {

// `row_order` is the order of each stretch of that many outputs.
std::vector<float> Values(const load::LinearWeights& linear, const load::Selection& row_order) {
  std::vector<float> values(size_t{1} * linear.outputs() * linear.inputs());
  int output = 0;
  for (const load::MatrixWeights& weights : linear.matrices) {
    const auto& plain = static_cast<const reference::PlainMatrix&>(*weights.matrix);
    for (int row = 0; row < weights.spec.outputs; ++row, ++output) {
      const int within = output % row_order.size();
      const size_t place = output - within + row_order[within];
      for (int column = 0; column < weights.spec.inputs; ++column) {
        const int input = weights.members.front().InputOf(column);
        if (input != kPadding) values[place * linear.inputs() + input] = plain.Row(row)[column];
      }
    }
  }
  return values;
}

absl::Status DumpWeights(const std::vector<std::string>& arguments) {
  if (arguments.size() < 2) return absl::InvalidArgumentError("give a model and a file to write");
  launch::ServeOptions options;
  ABSL_RETURN_IF_ERROR(launch::ParseCommandLine(launch::ServeCommand("dump_weights", "", options),
                                                {arguments.begin() + 2, arguments.end()})
                           .status());
  ABSL_ASSIGN_OR_RETURN(const ModelConfig config,
                        source::ReadModelConfig(source::FolderSource(arguments[0])));
  ABSL_ASSIGN_OR_RETURN(const auto checkpoint,
                        load::OpenCheckpoint(source::FolderSource(arguments[0]), config));
  const std::unique_ptr<Backend> backend = reference::CreateReferenceBackend();
  Allocations memory(*backend);
  ABSL_ASSIGN_OR_RETURN(
      const auto decoder,
      blocks::Decoder::Plan(config, *checkpoint, {}, {options.quantize, options.quantize_head}));
  load::ModelWeights& weights = decoder->weights();
  ABSL_RETURN_IF_ERROR(load::LoadWeights(weights, *backend, memory, 2));

  std::deque<std::vector<float>> values;
  std::vector<load::NamedRecord> tensors;
  const auto add = [&](std::string name, const load::LinearWeights& linear,
                       const load::Selection& row_order) {
    const std::string_view bytes = load::BytesOf(values.emplace_back(Values(linear, row_order)));
    tensors.push_back({std::move(name), {"", "F32", {linear.outputs(), linear.inputs()}, bytes}});
  };
  const load::Selection unchanged = {{0, 1}};
  if (config.per_layer_inputs) return absl::UnimplementedError("a layer must have four linears");
  for (int index = 0; index < config.layer_count(); ++index) {
    const std::string prefix = absl::StrCat("layers.", index, ".");
    const auto layer = weights.linears.begin() + int64_t{4} * index;
    add(prefix + "qkv", layer[0], unchanged);
    add(prefix + "attention_out", layer[1], unchanged);
    add(prefix + "up", layer[2], layer[3].matrices.front().members.front().inputs);
    add(prefix + "down", layer[3], unchanged);
  }
  add("head", decoder->head(), unchanged);
  return load::WriteSafetensors(arguments[1], tensors);
}

}  // namespace
}  // namespace nybble

int main(int argc, char** argv) {
  const absl::Status status = nybble::DumpWeights({argv + 1, argv + argc});
  return status.ok() ? 0 : nybble::PrintError("dump_weights", status);
}
