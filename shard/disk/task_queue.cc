#include "shard/disk/task_queue.h"

#include <utility>

namespace nybble::disk {

void TaskQueue::Add(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  added_.notify_one();
}

TaskQueue::Clock::duration TaskQueue::BusyFor() const {
  const std::scoped_lock lock(mutex_);
  return started_ ? Clock::now() - *started_ : Clock::duration();
}

void TaskQueue::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [this] { return !jobs_.empty(); })) {
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    started_ = Clock::now();
    lock.unlock();
    job();
    lock.lock();
    started_.reset();
  }
}

}  // namespace nybble::disk
