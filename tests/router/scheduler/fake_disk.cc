#include "tests/router/scheduler/fake_disk.h"

namespace nybble {

void FakeDisk::Restart() {
  buffers_.clear();
  tasks_.clear();
}

void FakeDisk::Start(const DiskTask& task) { tasks_.emplace_back(task, random_() % most_polls); }

std::vector<DiskOutcome> FakeDisk::Poll() {
  std::vector<DiskOutcome> ended;
  for (auto& [task, polls] : std::exchange(tasks_, {})) {
    if (hangs || polls-- > 0) {
      tasks_.emplace_back(std::move(task), polls);
      continue;
    }
    DiskOutcome& outcome = ended.emplace_back(task.id);
    for (const DiskEntry& entry : task.entries) {
      outcome.succeeded.push_back(Succeeds(task, entry));
      if (!outcome.succeeded.back() && entry.group < task.vital_groups) break;
    }
    outcome.succeeded.resize(task.entries.size());
  }
  return ended;
}

bool FakeDisk::Succeeds(const DiskTask& task, const DiskEntry& entry) {
  if (!task.has_buffer()) return entries.contains(entry);
  FakePage& buffer = Buffer(task.pool, task.buffer);
  if (fails_one_in > 0 && random_() % fails_one_in == 0) {
    entries.erase(entry);
  } else if (task.action == DiskTask::Action::kWrite) {
    entries[entry] = buffer;
  }
  buffer = entries.contains(entry) ? entries[entry] : FakePage();
  return entries.contains(entry);
}

}  // namespace nybble
