// The checks of the kernels that read weights.
//
// They run at a model's real shapes, because shapes choose the splits and the library's kernels.
// To stay quick, they fill and compare only a few blocks of outputs and some rows. Those repeat a
// few distinct rows of weights and of inputs, so the reference has little to multiply.
#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_cat.h"
#include "kernels/check/kernel_checks.h"
#include "kernels/reference/ops.h"

namespace nybble::kernel_checks {
namespace {

// Primes, so that no mistake in a kernel's indices lands on an equal row.
constexpr int kDistinctOutputs = 37;
constexpr int kDistinctRows = 11;

constexpr int kLeastRowClass = 8;
constexpr int kMostCheckedRows = 4096;  // Bounds the memory of the inputs and the outputs.

struct OutputBlock {
  int first = 0;
  int count = 0;
};

// A matrix of the real shape in which the first, the middle and the last block have weights.
// Output i has those of the reference's output i % kDistinctOutputs.
struct SampledMatrix {
  SampledMatrix(Trial& trial, const MatrixSpec& spec) {
    MatrixSpec few = spec;
    few.outputs = kDistinctOutputs;
    const RandomMatrix distinct(few, spec.inputs);
    const std::vector<MatrixRow> distinct_rows = distinct.Rows();
    on_reference = static_cast<const reference::PlainMatrix*>(trial.reference.NewMatrix(distinct));
    on_device = trial.device.NewEmptyMatrix(spec);

    const int last = (spec.outputs - 1) / Matrix::kRowBlock;
    for (const int block : std::set{0, last / 2, last}) {
      const int first = block * Matrix::kRowBlock;
      blocks.push_back({first, std::min(Matrix::kRowBlock, spec.outputs - first)});
      std::vector<MatrixRow> rows;
      for (int output = first; output < first + blocks.back().count; ++output) {
        rows.push_back(distinct_rows[output % kDistinctOutputs]);
      }
      if (on_device != nullptr) on_device->WriteRows(0, first, rows);
    }
  }

  Matrix* on_device = nullptr;
  const reference::PlainMatrix* on_reference = nullptr;
  std::vector<OutputBlock> blocks;
};

// One for each power of two, since each has its own kernel. All but the last fall a row short.
std::vector<int> RowCounts(int most_rows) {
  std::vector<int> counts;
  for (int rows = kLeastRowClass; rows < most_rows; rows *= 2) counts.push_back(rows - 1);
  counts.push_back(most_rows);
  return counts;
}

// The first 32 rows and the last 32: all that a block of the fused kernel takes.
std::vector<int> SampledRows(int count) {
  std::vector<int> rows;
  for (int row = 0; row < count; ++row) {
    if (row < 32 || row >= count - 32) rows.push_back(row);
  }
  return rows;
}

// The error allowed in a sum, as a share of the root sum of squares of its terms. Rounding errors
// add up as a random walk, and each of these is ten or more of its deviations.
double ShareOfNorm(Trial& trial, const MatrixSpec& spec) {
  // Tensor cores also cut each of their sums toward zero, and that error grows with the length.
  if (trial.Rounding() > 0) return 8 * trial.Rounding() + 0x1p-23 * spec.inputs;
  return HasTable(spec.format) ? 0x1p-4 : 0x1p-16;  // The CPU rounds a table to steps of 1/120.
}

struct ExpectedSum {
  double value = 0;
  Tolerance tolerance;
};

// [kDistinctRows][kDistinctOutputs], without the bias.
std::vector<ExpectedSum> ExpectedSums(Trial& trial, const SampledMatrix& matrix, const Values& in) {
  const MatrixSpec& spec = matrix.on_reference->spec();
  const LinearOp op{.in = trial.reference.NewLinearInput(in, spec.inputs),
                    .matrix = matrix.on_reference,
                    .out = trial.reference.NewTensor(kDistinctRows, kDistinctOutputs)};
  trial.reference.Run(op);
  std::vector<ExpectedSum> sums;
  for (const float value : trial.reference.Read(op.out)) {
    const float* inputs = &in[sums.size() / kDistinctOutputs * spec.inputs];
    const float* weights = matrix.on_reference->Row(sums.size() % kDistinctOutputs);
    float squares = 0;
    for (int i = 0; i < spec.inputs; ++i)
      squares += inputs[i] * weights[i] * inputs[i] * weights[i];
    sums.push_back({value, {1e-5 + ShareOfNorm(trial, spec) * std::sqrt(squares)}});
  }
  return sums;
}

// Calls visit(row, block, address) for each piece of `out` that is compared.
template <typename Visit>
void ForEachSampledPiece(const Tensor& out, const SampledMatrix& matrix, Visit visit) {
  for (const int row : SampledRows(out.rows)) {
    for (const OutputBlock& block : matrix.blocks)
      visit(row, block, out.FloatRow(row) + block.first);
  }
}

void CheckLinear(const LinearShape& shape, Trial& trial) {
  Workbench& device = trial.device;
  const MatrixSpec& spec = shape.spec;
  const SampledMatrix matrix(trial, spec);
  const Values inputs = ExactlyRepresentable(kDistinctRows, spec);
  const std::vector<ExpectedSum> sums = ExpectedSums(trial, matrix, inputs);

  const int most_rows = std::min(shape.most_rows, kMostCheckedRows);
  const Tensor in = device.memory().NewLinearInput(most_rows, spec.inputs);
  const Tensor out = device.memory()
                         .NewTensor(most_rows, shape.first_output + spec.outputs + kTensorAlignment)
                         .Cols(shape.first_output, spec.outputs);
  const Values bias = RandomValues(spec.outputs, 3);
  const DeviceSpan<const float> device_bias = device.memory().NewCopy(bias);
  const std::span<float> results = device.memory().NewHostSpan<float>(
      SampledRows(most_rows).size() * matrix.blocks.size() * Matrix::kRowBlock);
  const Values poison(Matrix::kRowBlock, NAN);

  std::set<int> written_rows;
  for (bool biased = false; const int rows : RowCounts(most_rows)) {
    if (!device.status().ok()) return;
    biased = !biased;
    for (const int row : SampledRows(rows)) {
      if (!written_rows.insert(row).second) continue;
      device.WriteRow(in, row,
                      std::span(inputs).subspan(row % kDistinctRows * spec.inputs, spec.inputs));
    }
    const LinearOp op{in.FirstRows(rows), matrix.on_device,
                      biased ? device_bias : DeviceSpan<const float>(), out.FirstRows(rows)};
    ForEachSampledPiece(op.out, matrix, [&](int, const OutputBlock& block, float* place) {
      device.Write(std::span(poison).first(block.count), place);
    });
    device.Run(op);
    size_t next = 0;
    ForEachSampledPiece(op.out, matrix, [&](int, const OutputBlock& block, const float* place) {
      device.backend().Download(place, std::as_writable_bytes(results.subspan(next, block.count)));
      next += block.count;
    });
    if (!device.Finish()) return;
    next = 0;
    ForEachSampledPiece(op.out, matrix, [&](int row, const OutputBlock& block, const float*) {
      for (int output = block.first; output < block.first + block.count; ++output) {
        const ExpectedSum& sum =
            sums[row % kDistinctRows * kDistinctOutputs + output % kDistinctOutputs];
        trial.finding.Compare(results[next++], sum.value + (biased ? bias[output] : 0),
                              sum.tolerance);
      }
    });
  }
}

// The slice starts at id 100. Ids on either side of it must give zeros.
void CheckEmbedding(const MatrixSpec& spec, bool with_positions, Trial& trial) {
  constexpr int kFirstId = 100;
  const SampledMatrix matrix(trial, spec);
  std::vector<int> outputs = {-1, spec.outputs};
  for (const auto [first, count] : matrix.blocks) {
    outputs.insert(outputs.end(), {first, first + count / 3, first + count - 1});
  }
  const RandomMatrix positions({WeightFormat::kFp16, static_cast<int>(outputs.size()), spec.inputs},
                               2);
  const auto embed = [&](Workbench& device, const Matrix* table) {
    std::vector<TokenRef> rows;
    std::vector<TokenId> history;
    for (const int output : outputs) {
      rows.push_back({0, static_cast<int>(rows.size())});
      const bool inside = output >= 0 && output < spec.outputs;
      const int id = table == matrix.on_device ? output : (inside ? output % kDistinctOutputs : -1);
      history.push_back(kFirstId + id);
    }
    const EmbedOp op{.rows = device.memory().NewCopy(rows),
                     .history = {device.memory().NewCopy(history).data, 0},
                     .tokens = {table, kFirstId},
                     .positions = {with_positions ? device.NewMatrix(positions) : nullptr, 0},
                     .out = device.NewTensor(positions.spec.outputs, spec.inputs),
                     .scale = 0.75};
    device.Run(op);
    return device.Read(op.out);
  };
  // Weights reach about 8, and a GPU rounds them twice.
  trial.finding.Compare(embed(trial.device, matrix.on_device),
                        embed(trial.reference, matrix.on_reference),
                        {1e-5 + 32 * trial.Rounding()});
}

}  // namespace

KernelCheck LinearCheck(const LinearShape& shape) {
  return {{"linear", std::string(WeightFormatName(shape.spec.format)),
           absl::StrCat(shape.spec.inputs, " to ", shape.spec.outputs)},
          [shape](Trial& trial) { CheckLinear(shape, trial); }};
}

void AddEmbeddingChecks(const Workload& workload, std::vector<KernelCheck>& checks) {
  for (const MatrixSpec& spec : workload.embeddings) {
    const bool with_positions = spec.inputs <= workload.limits.linear_inputs;
    checks.push_back(
        {{"embedding", std::string(WeightFormatName(spec.format)),
          absl::StrCat(spec.outputs, " by ", spec.inputs)},
         [spec, with_positions](Trial& trial) { CheckEmbedding(spec, with_positions, trial); }});
  }
}

}  // namespace nybble::kernel_checks
