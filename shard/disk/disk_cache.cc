#include "shard/disk/disk_cache.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/log/log.h"

namespace nybble::disk {
namespace {

// A step without rows holds up a request that arrives meanwhile by at most this.
constexpr auto kPollTime = std::chrono::milliseconds(5);

constexpr std::chrono::seconds kSlowTime(2);  // For one task.
constexpr int kSecondsBetweenWarnings = 60;

absl::Status OutOfBounds() { return absl::InternalError("a disk task lies outside the cache"); }

EntryName NameOf(const EntryName& scope, const DiskEntry& entry) {
  const struct {
    EntryName scope;
    DiskEntry entry;
  } whole = {scope, entry};
  return HashOf({reinterpret_cast<const char*>(&whole), sizeof(whole)});
}

}  // namespace

DiskCache::DiskCache(EntryFolder folder, const state::KvCache& cache, const Capacity& capacity,
                     Backend& backend, Allocations& memory)
    : folder_(std::move(folder)), cache_(cache), backend_(backend) {
  const auto new_buffers = [&](int count, size_t stride) {
    return Buffers{memory.NewHostSpan<std::byte>(count * stride), stride};
  };
  pages_ = new_buffers(capacity.disk_page_buffers, cache.SizeOf(PoolKind::kOpen));
  states_ = new_buffers(capacity.disk_state_buffers, cache.SizeOf(PoolKind::kState));
}

void DiskCache::Begin(std::string_view scope) {
  scope_ = HashOf(scope);
  const std::scoped_lock lock(mutex_);
  ++epoch_;
  outcomes_.clear();
}

std::span<std::byte> DiskCache::BufferOf(PoolKind pool, int index) const {
  const Buffers& buffers = pool == PoolKind::kState ? states_ : pages_;
  if (index < 0 || index * buffers.stride >= buffers.memory.size()) return {};
  return buffers.memory.subspan(index * buffers.stride, cache_.SizeOf(pool));
}

absl::Status DiskCache::Install(const PageMove& move) {
  const std::span<std::byte> buffer = BufferOf(move.pool, move.host_page);
  const DeviceSpan<std::byte> page = cache_.BytesOf(move.pool, move.device_page);
  if (buffer.empty() || page.size == 0) return OutOfBounds();
  backend_.UploadInOrder(buffer, page.data);
  return absl::OkStatus();
}

absl::Status DiskCache::StartReading(const DiskTask& task) {
  if (task.action == DiskTask::Action::kFind) {
    Start(task, reader_, [this](const EntryName& name) { return folder_.Has(name); });
    return absl::OkStatus();
  }
  if (task.action == DiskTask::Action::kRenew) {
    Start(task, writer_, [this](const EntryName& name) { return folder_.Touch(name); });
    return absl::OkStatus();
  }
  const std::span<std::byte> buffer = BufferOf(task.pool, task.buffer);
  if (buffer.empty() || task.entries.size() != 1) return OutOfBounds();
  if (FailsAsBusy(task)) return absl::OkStatus();
  Start(task, reader_, [this, buffer](const EntryName& name) {
    const absl::Status status = folder_.Read(name, buffer);
    LOG_IF_EVERY_N_SEC(WARNING, !status.ok() && !absl::IsNotFound(status), kSecondsBetweenWarnings)
        << "Cache on disk: " << status.message();
    return status.ok();
  });
  return absl::OkStatus();
}

absl::StatusOr<bool> DiskCache::CopyForWriting(const DiskTask& task) {
  const std::span<std::byte> buffer = BufferOf(task.pool, task.buffer);
  const DeviceSpan<std::byte> page = cache_.BytesOf(task.pool, task.device_page);
  if (buffer.empty() || page.size == 0 || task.entries.size() != 1) return OutOfBounds();
  if (FailsAsBusy(task)) return false;
  backend_.Download(page.data, buffer);
  return true;
}

void DiskCache::StartWriting(const DiskTask& task) {
  Start(task, writer_, [this, buffer = BufferOf(task.pool, task.buffer)](const EntryName& name) {
    const absl::Status status = folder_.Write(name, buffer);
    LOG_IF_EVERY_N_SEC(WARNING, !status.ok(), kSecondsBetweenWarnings)
        << "Cache on disk: " << status.message() << "; requests go on without it";
    return status.ok();
  });
}

bool DiskCache::FailsAsBusy(const DiskTask& task) {
  const std::scoped_lock lock(mutex_);
  if (!busy_.contains(BufferOf(task.pool, task.buffer).data())) return false;
  outcomes_.push_back({task.id, {false}});
  return true;
}

void DiskCache::Start(const DiskTask& task, TaskQueue& queue,
                      std::function<bool(const EntryName&)> act) {
  const std::byte* buffer = task.has_buffer() ? BufferOf(task.pool, task.buffer).data() : nullptr;
  const std::scoped_lock lock(mutex_);
  busy_.insert(buffer);
  queue.Add([this, task, buffer, act = std::move(act), scope = scope_, epoch = epoch_] {
    DiskOutcome outcome{task.id, std::vector<bool>(task.entries.size())};
    const size_t count = task.entries.size();
    for (size_t done = 0; done < count; ++done) {
      const size_t i = task.action == DiskTask::Action::kRenew ? count - 1 - done : done;
      outcome.succeeded[i] = act(NameOf(scope, task.entries[i]));
      if (!outcome.succeeded[i] && task.entries[i].group < task.vital_groups) break;
    }
    const std::scoped_lock ending(mutex_);
    busy_.erase(buffer);
    if (epoch == epoch_) outcomes_.push_back(std::move(outcome));
    ended_.notify_one();
  });
}

std::vector<DiskOutcome> DiskCache::TakeOutcomes(bool waits) {
  LOG_IF_EVERY_N_SEC(WARNING, std::max(reader_.BusyFor(), writer_.BusyFor()) > kSlowTime,
                     kSecondsBetweenWarnings)
      << "Cache on disk: " << folder_.path().string() << " has not answered for "
      << kSlowTime.count() << " seconds; requests go on without it";
  std::unique_lock lock(mutex_);
  if (waits) ended_.wait_for(lock, kPollTime, [this] { return !outcomes_.empty(); });
  return std::exchange(outcomes_, {});
}

}  // namespace nybble::disk
