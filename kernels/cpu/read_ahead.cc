#include "kernels/cpu/read_ahead.h"

#include <algorithm>

namespace nybble::cpu {
namespace {

constexpr size_t kMostAhead = 256 << 10;  // Bytes for each thread: the smallest L2.
constexpr size_t kPieceBytes = 1024;
constexpr size_t kLineBytes = 64;

}  // namespace

void ReadAhead::Begin(std::span<const std::byte> weights) {
  Weights* begun = &known_.try_emplace(weights.data(), weights).first->second;
  if (Weights* last = running_.load(std::memory_order_relaxed); last && last->next != begun) {
    last->next = begun;
  }
  running_.store(begun, std::memory_order_release);
}

bool ReadAhead::Fetch(int thread) {
  Cursor& cursor = cursors_[thread];
  const Weights* running = running_.load(std::memory_order_acquire);
  if (cursor.origin != running) cursor = {.origin = running, .weights = running};
  if (cursor.weights == nullptr || cursor.fetched >= kMostAhead) return false;
  if (cursor.rest.empty()) {
    cursor.weights = cursor.weights->next;
    if (cursor.weights != nullptr && cursor.weights->bytes.empty()) cursor.weights = nullptr;
    if (cursor.weights == nullptr) return false;
    const size_t share = cursor.weights->bytes.size() / cursors_.size();
    cursor.rest = cursor.weights->bytes.subspan(thread * share, share);
  }
  const size_t count = std::min(kPieceBytes, cursor.rest.size());
  for (size_t i = 0; i < count; i += kLineBytes) {
    __builtin_prefetch(&cursor.rest[i], /*rw=*/0, /*locality=*/2);
  }
  cursor.rest = cursor.rest.subspan(count);
  cursor.fetched += kPieceBytes;
  return true;
}

}  // namespace nybble::cpu
