#include "shard/step/mask_buffer.h"

#include <vector>

namespace nybble::step {

MaskBuffer::MaskBuffer(int rows, int vocab_size, Allocations& memory)
    : mask_of_row_(memory.NewSpan<int32_t>(rows)),
      masks_(memory.NewTable<uint32_t>(rows, MaskWords(vocab_size))) {}

void MaskBuffer::Upload(std::span<const TokenMask> masks, size_t first, SampleOp& op,
                        Backend& backend) const {
  std::vector<int32_t> mask_of_row;
  std::vector<uint32_t> words;
  for (size_t row = first; row < masks.size() && row < first + op.scored.size; ++row) {
    const auto next = static_cast<int32_t>(words.size() / masks_.stride);
    mask_of_row.push_back(masks[row].empty() ? kNoMask : next);
    words.insert(words.end(), masks[row].begin(), masks[row].end());
  }
  if (words.empty()) return;
  backend.Upload(std::as_bytes(std::span(mask_of_row)), mask_of_row_.data);
  backend.Upload(std::as_bytes(std::span(words)), masks_.data);
  op.mask_of_row = mask_of_row_.First(mask_of_row.size());
  op.masks = masks_;
}

}  // namespace nybble::step
