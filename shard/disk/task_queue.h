// A thread that runs jobs in the order that they were added.

#ifndef NYBBLE_SHARD_DISK_TASK_QUEUE_H_
#define NYBBLE_SHARD_DISK_TASK_QUEUE_H_

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

namespace nybble::disk {

class TaskQueue {
 public:
  using Clock = std::chrono::steady_clock;

  // Destroying it waits for all jobs.
  TaskQueue() : thread_([this](const std::stop_token& stop) { Work(stop); }) {}

  void Add(std::function<void()> job);

  // For how long the present job has been running. Zero if none is.
  Clock::duration BusyFor() const;

 private:
  void Work(const std::stop_token& stop);

  mutable std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::function<void()>> jobs_;
  std::optional<Clock::time_point> started_;
  std::jthread thread_;
};

}  // namespace nybble::disk

#endif  // NYBBLE_SHARD_DISK_TASK_QUEUE_H_
