#include "common/program/launcher_link.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <string>
#include <string_view>

namespace nybble {

// The record is the code in one byte, then the message. Within PIPE_BUF, a write is whole.
bool SendError(int pipe, const absl::Status& status) {
  std::string record(1, static_cast<char>(status.code()));
  record += status.message().substr(0, PIPE_BUF - 1);
  return write(pipe, record.data(), record.size()) > 0;
}

absl::Status ReceiveError(int pipe) {
  std::array<char, PIPE_BUF> record{};
  const ssize_t size = read(pipe, record.data(), record.size());
  if (size <= 0) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(record[0]), std::string_view(&record[1], size - 1)};
}

}  // namespace nybble
