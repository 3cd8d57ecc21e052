#include "shard/blocks/workspace.h"

#include <algorithm>

namespace nybble::blocks {

Workspace::Buffer Workspace::DeclareFloats(std::string_view name, int cols) {
  return {Declare({.name = name, .cols = cols}), cols};
}

Workspace::Buffer Workspace::DeclareLinearOutput(std::string_view name, int cols, int per_row) {
  return {Declare({.name = name, .cols = cols + kTensorAlignment, .per_row = per_row}), cols,
          per_row};
}

Workspace::Buffer Workspace::DeclareLinearInput(std::string_view name, int cols, int per_row) {
  return {Declare({.name = name, .is_linear_input = true, .cols = cols, .per_row = per_row}), cols,
          per_row};
}

void Workspace::Allocate(int max_rows, Allocations& memory) {
  for (Entry& entry : entries_) {
    const int rows = max_rows * entry.per_row;
    entry.tensor = entry.is_linear_input ? memory.NewLinearInput(rows, entry.cols)
                                         : memory.NewTensor(rows, entry.cols);
  }
}

int Workspace::Declare(const Entry& wanted) {
  // The padding of a linear's input must stay zero, so only inputs of one width share a buffer.
  auto entry = std::ranges::find_if(entries_, [&](const Entry& known) {
    return known.name == wanted.name && known.is_linear_input == wanted.is_linear_input &&
           (!wanted.is_linear_input || known.cols == wanted.cols);
  });
  if (entry == entries_.end()) entry = entries_.insert(entry, wanted);
  entry->cols = std::max(entry->cols, wanted.cols);
  entry->per_row = std::max(entry->per_row, wanted.per_row);
  return static_cast<int>(entry - entries_.begin());
}

}  // namespace nybble::blocks
