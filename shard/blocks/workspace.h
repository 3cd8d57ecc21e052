// The activations of a step, in buffers that all layers share.

#ifndef NYBBLE_SHARD_BLOCKS_WORKSPACE_H_
#define NYBBLE_SHARD_BLOCKS_WORKSPACE_H_

#include <string_view>
#include <vector>

#include "kernels/backend/allocations.h"

namespace nybble::blocks {

// Blocks run one at a time, so those that ask for a buffer by the same name get the same memory.
// Every buffer is declared first, and then all are allocated together.
class Workspace {
 public:
  struct Buffer {
    int index = 0;
    int cols = 0;
    int per_row = 1;  // Its rows for each row of a step: more than 1 for the choices of experts.
  };

  Buffer DeclareFloats(std::string_view name, int cols);
  // Has room for a linear of several matrices, each of which writes padding past its own columns.
  Buffer DeclareLinearOutput(std::string_view name, int cols, int per_row = 1);
  Buffer DeclareLinearInput(std::string_view name, int cols, int per_row = 1);

  void Allocate(int max_rows, Allocations& memory);

  Tensor Get(Buffer buffer, int rows) const {
    return entries_[buffer.index].tensor.FirstRows(rows * buffer.per_row).Cols(0, buffer.cols);
  }

 private:
  struct Entry {
    std::string_view name;
    bool is_linear_input = false;
    int cols = 0;
    int per_row = 1;
    Tensor tensor;
  };

  int Declare(const Entry& wanted);

  std::vector<Entry> entries_;
};

}  // namespace nybble::blocks

#endif  // NYBBLE_SHARD_BLOCKS_WORKSPACE_H_
