// Shows how far a download is: as one changing line on a terminal, or else in a few log lines.
#ifndef NYBBLE_COMMON_HUB_DOWNLOAD_PROGRESS_H_
#define NYBBLE_COMMON_HUB_DOWNLOAD_PROGRESS_H_

#include <cstdint>
#include <string>

#include "absl/time/time.h"

namespace nybble {

class DownloadProgress {
 public:
  DownloadProgress(std::string name, int64_t size, int64_t resumed_at, bool on_terminal);
  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;
  ~DownloadProgress();

  void Update(int64_t bytes_done);

 private:
  std::string name_;
  int64_t size_;
  int64_t resumed_at_;
  bool on_terminal_;
  absl::Time started_;
  absl::Time last_shown_;
};

}  // namespace nybble

#endif  // NYBBLE_COMMON_HUB_DOWNLOAD_PROGRESS_H_
