#include "cli/quantize/experts.h"

#include <cblas.h>

#include <algorithm>
#include <memory>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/rounding.h"
#include "kernels/cpu/cpu_backend.h"
#include "shard/load/module_names.h"

namespace nybble::quantize {
namespace {

constexpr double kPriorTokensPerInput = 0.5;
constexpr size_t kSampledTokensPerChannel = 4;  // For the prior of a down projection.
constexpr size_t kChunkRows = 1024;

// [rows][cols] in memory of its own.
class HostTensor {
 public:
  HostTensor(size_t rows, int cols)
      : values_(rows * RoundUp(cols, kTensorAlignment) + kTensorAlignment),
        view_{values_.data(), FloatType::kFp32, static_cast<int>(rows), cols,
              RoundUp<size_t>(cols, kTensorAlignment)} {}
  HostTensor(const HostTensor&) = delete;

  const Tensor& view() const { return view_; }

 private:
  std::vector<float> values_;
  Tensor view_;
};

// One of an expert's three linears, taken out of whatever tensors hold it.
struct Projection {
  // `own_bias` is null for none.
  Projection(const load::MatrixPart& part, const load::VectorPart* own_bias)
      : outputs(part.outputs.size()),
        inputs(part.stored->module.inputs),
        weights(size_t{1} * outputs * inputs) {
    for (int row = 0; row < outputs; ++row) {
      part.stored->floats.Read(part.outputs[row], 0,
                               std::span(weights).subspan(size_t{1} * row * inputs, inputs));
      if (own_bias != nullptr) bias.push_back(own_bias->tensor.FloatAt(0, own_bias->elements[row]));
    }
  }

  void Apply(const Tensor& in, const Tensor& out) const {
    for (int row = 0; row < out.rows; ++row) std::ranges::copy(bias, out.FloatRow(row));
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, in.rows, outputs, inputs, 1,
                in.FloatRow(0), static_cast<int>(in.stride), weights.data(), inputs,
                bias.empty() ? 0 : 1, out.FloatRow(0), static_cast<int>(out.stride));
  }

  void AddRounded(const std::string& module, const Compensation& plan, const GptqSettings& settings,
                  TensorFile& file) const {
    const load::StoredTensor stored{.data = reinterpret_cast<const std::byte*>(weights.data()),
                                    .row_stride = static_cast<size_t>(inputs)};
    file.AddRounded(module, RoundWithCompensation(stored, outputs, plan, settings), settings);
    if (!bias.empty()) file.AddFloats(module + ".bias", bias);
  }

  int outputs;
  int inputs;
  std::vector<float> weights;  // [outputs][inputs]
  std::vector<float> bias;     // [outputs], or empty.
};

// Part `part` of a bank's member.
Projection ProjectionOf(const load::LinearWeights& bank, size_t member, size_t part) {
  const std::vector<load::MatrixPart>& parts = bank.matrices.front().members[member].parts;
  const std::vector<load::VectorPart>& biases = bank.bias.parts;
  return {parts[part], biases.empty() ? nullptr : &biases[member * parts.size() + part]};
}

// An expert that was stored by itself keeps its modules' names. One from a stack gets the names
// that quantizers usually give it.
std::string ModuleName(const load::LinearWeights& bank, size_t member, size_t part,
                       std::string_view usual) {
  const std::string& stored = bank.matrices.front().members[member].parts[part].stored->module.name;
  if (!stored.ends_with(']')) return stored;
  const std::string parent = stored.substr(0, stored.rfind('.'));
  return absl::StrCat(parent, parent.ends_with(".experts") ? "." : ".experts.", member, ".", usual);
}

}  // namespace

struct ExpertCalibration::Expert {
  Projection gate;
  Projection up;
  Projection down;
};

ExpertCalibration::ExpertCalibration(const ExpertsSpec& spec, const ModelConfig& config,
                                     size_t tokens)
    : spec_(spec), config_(config), tokens_(spec.count), of_all_(config.hidden_size) {
  inputs_.reserve(tokens * config.hidden_size);
}

void ExpertCalibration::Add(const Tensor& in, const Choices& choices) {
  of_all_.Add(in);
  for (int choice = 0; choice < choices.count(); ++choice) {
    tokens_[choices.members.data[choice]].push_back(token_count() + choice / choices.per_row);
  }
  for (int row = 0; row < in.rows; ++row) {
    inputs_.insert(inputs_.end(), in.FloatRow(row), in.FloatRow(row) + in.cols);
  }
}

void ExpertCalibration::Observe(const Expert& expert, std::span<const size_t> tokens,
                                Hessian* of_up, Hessian& of_down) const {
  const std::unique_ptr<Backend> backend = cpu::CreateCpuBackend({.threads = 1});
  const size_t hidden = config_.hidden_size;
  for (size_t first = 0; first < tokens.size(); first += kChunkRows) {
    const size_t rows = std::min(kChunkRows, tokens.size() - first);
    const HostTensor in(rows, config_.hidden_size);
    for (int row = 0; const size_t token : tokens.subspan(first, rows)) {
      std::copy_n(&inputs_[token * hidden], hidden, in.view().FloatRow(row++));
    }
    if (of_up != nullptr) of_up->Add(in.view());
    const HostTensor projected(rows, 2 * spec_.size);
    expert.gate.Apply(in.view(), projected.view().Cols(0, spec_.size));
    expert.up.Apply(in.view(), projected.view().Cols(spec_.size, spec_.size));
    const HostTensor activated(rows, spec_.size);
    backend->Run(ActivateOp{projected.view(), spec_.activation, activated.view()});
    of_down.Add(activated.view());
  }
}

absl::Status ExpertCalibration::Round(const load::LinearWeights& up,
                                      const load::LinearWeights& down, const GptqSettings& settings,
                                      TensorFile& file) const {
  std::vector<size_t> sample(std::min(kSampledTokensPerChannel * spec_.size, token_count()));
  for (size_t i = 0; i < sample.size(); ++i) sample[i] = i * token_count() / sample.size();
  const auto prior_weight = [](int inputs, size_t tokens) {
    return static_cast<float>(kPriorTokensPerInput * inputs / static_cast<double>(tokens));
  };

  for (size_t index = 0; index < tokens_.size(); ++index) {
    const Expert expert{ProjectionOf(up, index, 0), ProjectionOf(up, index, 1),
                        ProjectionOf(down, index, 0)};
    Hessian of_up = of_all_;
    of_up.Scale(prior_weight(config_.hidden_size, token_count()));
    Hessian of_down(spec_.size);
    Observe(expert, sample, /*of_up=*/nullptr, of_down);
    of_down.Scale(prior_weight(spec_.size, sample.size()));
    Observe(expert, tokens_[index], &of_up, of_down);

    const auto name = [&](const load::LinearWeights& bank, size_t part, std::string_view usual) {
      return load::UsualName(config_.names, ModuleName(bank, index, part, usual));
    };
    const std::string gate_name = name(up, 0, "gate_proj");
    ABSL_ASSIGN_OR_RETURN(const Compensation up_plan, PlanCompensation(gate_name, of_up, settings));
    expert.gate.AddRounded(gate_name, up_plan, settings, file);
    expert.up.AddRounded(name(up, 1, "up_proj"), up_plan, settings, file);
    const std::string down_name = name(down, 0, "down_proj");
    ABSL_ASSIGN_OR_RETURN(const Compensation down_plan,
                          PlanCompensation(down_name, of_down, settings));
    expert.down.AddRounded(down_name, down_plan, settings, file);
  }
  return absl::OkStatus();
}

}  // namespace nybble::quantize
