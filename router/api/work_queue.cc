#include "router/api/work_queue.h"

#include <utility>

namespace nybble {

WorkQueue::WorkQueue(int thread_count) {
  for (int i = 0; i < thread_count; ++i) {
    threads_.emplace_back([this] {
      while (Job job = Take()) std::move(job)();
    });
  }
}

WorkQueue::~WorkQueue() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void WorkQueue::Add(Job job) {
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  wake_.notify_one();
}

WorkQueue::Job WorkQueue::Take() {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
  if (jobs_.empty()) return nullptr;
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

}  // namespace nybble
