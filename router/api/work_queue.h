// Threads for work that is too slow for a transport's own.
#ifndef NYBBLE_ROUTER_API_WORK_QUEUE_H_
#define NYBBLE_ROUTER_API_WORK_QUEUE_H_

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"

namespace nybble {

// Starts jobs in the order they were added. Callers bound their number. Thread-safe.
class WorkQueue {
 public:
  using Job = absl::AnyInvocable<void() &&>;

  explicit WorkQueue(int thread_count);
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;

  // Finishes every job first.
  ~WorkQueue();

  void Add(Job job);

 private:
  Job Take();  // Null when it is time to stop.

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job> jobs_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace nybble

#endif  // NYBBLE_ROUTER_API_WORK_QUEUE_H_
