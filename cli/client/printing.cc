#include "cli/client/printing.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/base/printable.h"

namespace nybble::cli {
namespace {

// Prints one answer, piece by piece.
class AnswerPrinter {
 public:
  absl::Status Add(std::string_view reasoning, std::string_view text) {
    started_ = true;
    if (!reasoning.empty()) AddReasoning(reasoning);
    if (text.empty()) return absl::OkStatus();
    EndReasoning();
    return Print(text_is_shown_ ? Printable(text, "\n\t") : text);
  }

  absl::Status End() {
    EndReasoning();
    return Print(started_ ? "\n" : "");
  }

 private:
  // A terminal shows it dim. Each piece resets that, since the program may end after any.
  void AddReasoning(std::string_view reasoning) {
    in_reasoning_ = true;
    if (reasoning_is_shown_) {
      absl::FPrintF(stderr, "\x1b[2m%s\x1b[0m", Printable(reasoning, "\n\t"));
    } else {
      absl::FPrintF(stderr, "%s", reasoning);
    }
  }

  void EndReasoning() {
    if (std::exchange(in_reasoning_, false)) absl::FPrintF(stderr, "\n\n");
  }

  const bool text_is_shown_ = isatty(STDOUT_FILENO) == 1;
  const bool reasoning_is_shown_ = isatty(STDERR_FILENO) == 1;
  bool started_ = false;
  bool in_reasoning_ = false;
};

}  // namespace

absl::Status Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return absl::OkStatus();
  }
  return absl::ErrnoToStatus(errno, "cannot write the output");
}

absl::Status PrintResponse(const Response& response) {
  AnswerPrinter printer;
  ABSL_RETURN_IF_ERROR(printer.Add(response.reasoning, response.text));
  return printer.End();
}

absl::StatusOr<Response> PrintStream(Stream stream, Message& said) {
  AnswerPrinter printer;
  absl::StatusOr<Response> outcome;
  for (const absl::StatusOr<Chunk>& chunk : stream) {
    if (!chunk.ok()) {
      outcome = chunk.status();
      break;
    }
    said.content += chunk->text;
    if (!chunk->reasoning.empty()) {
      (said.reasoning ? *said.reasoning : said.reasoning.emplace()) += chunk->reasoning;
    }
    if (chunk->response) outcome = *chunk->response;
    ABSL_RETURN_IF_ERROR(printer.Add(chunk->reasoning, chunk->text));
  }
  ABSL_RETURN_IF_ERROR(printer.End());
  return outcome;
}

}  // namespace nybble::cli
