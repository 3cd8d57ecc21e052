#include "common/hub/download_progress.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/byte_size.h"

namespace nybble {
namespace {

constexpr absl::Duration kTerminalInterval = absl::Milliseconds(200);
constexpr absl::Duration kLogInterval = absl::Seconds(10);
constexpr char kClearLine[] = "\r\x1b[K";

}  // namespace

DownloadProgress::DownloadProgress(std::string name, int64_t size, int64_t resumed_at,
                                   bool on_terminal)
    : name_(std::move(name)),
      size_(size),
      resumed_at_(resumed_at),
      on_terminal_(on_terminal),
      started_(absl::Now()),
      last_shown_(started_) {
  LOG(INFO) << "Downloading " << name_ << " (" << FormatByteSize(size)
            << (resumed_at > 0 ? ", resuming at " + FormatByteSize(resumed_at) : "") << ")";
}

DownloadProgress::~DownloadProgress() {
  if (on_terminal_) std::fputs(kClearLine, stderr);
}

void DownloadProgress::Update(int64_t bytes_done) {
  const absl::Time now = absl::Now();
  if (now - last_shown_ < (on_terminal_ ? kTerminalInterval : kLogInterval)) return;
  last_shown_ = now;
  const double rate =
      std::max(1.0, (bytes_done - resumed_at_) / absl::ToDoubleSeconds(now - started_));
  const std::string text =
      absl::StrFormat("%d%% of %s, %s/s, %s left", bytes_done * 100 / size_, FormatByteSize(size_),
                      FormatByteSize(static_cast<int64_t>(rate)),
                      absl::FormatDuration(absl::Ceil(absl::Seconds((size_ - bytes_done) / rate),
                                                      absl::Seconds(1))));
  if (on_terminal_) {
    absl::FPrintF(stderr, "%s  %s", kClearLine, text);
  } else {
    LOG(INFO) << name_ << ": " << text;
  }
}

}  // namespace nybble
