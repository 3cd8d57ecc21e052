#include "router/api/backlog.h"

#include <cstdint>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

namespace nybble {

struct Backlog::State {
  struct Entry {
    size_t bytes;
    std::function<void()> drop;
  };

  // Empty if it has gone already.
  std::function<void()> Remove(uint64_t id) {
    auto node = entries.extract(id);
    if (node.empty()) return nullptr;
    bytes -= node.mapped().bytes;
    return std::move(node.mapped().drop);
  }

  std::mutex mutex;
  std::map<uint64_t, Entry> entries;  // Oldest first.
  uint64_t next_id = 0;
  size_t bytes = 0;
};

Backlog::Backlog(size_t max_bytes) : max_bytes_(max_bytes), state_(std::make_shared<State>()) {}

Ticket Backlog::Enter(size_t bytes, std::function<void()> drop) {
  std::vector<std::function<void()>> dropped;
  std::unique_lock lock(state_->mutex);
  while (!state_->entries.empty() && state_->bytes + bytes > max_bytes_) {
    dropped.push_back(state_->Remove(state_->entries.begin()->first));
  }
  const uint64_t id = state_->next_id++;
  state_->entries[id] = {bytes, std::move(drop)};
  state_->bytes += bytes;
  lock.unlock();

  for (const auto& action : dropped) action();
  return {state_.get(), [state = state_, id](const void* /*unused*/) {
            const std::scoped_lock lock(state->mutex);
            state->Remove(id);
          }};
}

bool Backlog::empty() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->entries.empty();
}

}  // namespace nybble
