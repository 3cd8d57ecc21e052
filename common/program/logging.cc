#include "common/program/logging.h"

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/log_fields.h"
#include "common/program/printable.h"

namespace nybble {
namespace {

// One write, so that the lines of processes that share standard error do not mix.
void WriteWhole(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

// gRPC and protobuf log through Abseil too, about things that we report in our own words.
bool IsFromLibrary(std::string_view source_file) {
  const std::string_view our_root = absl::StripSuffix(__FILE__, "common/program/logging.cc");
  source_file = absl::StripPrefix(source_file, our_root);
  return absl::StrContains(source_file, "src/core/") ||
         absl::StrContains(source_file, "src/cpp/") ||
         absl::StrContains(source_file, "google/protobuf/");
}

std::string_view LevelName(const absl::LogEntry& entry) {
  if (entry.verbosity() != absl::LogEntry::kNoVerbosityLevel) return "DEBUG";
  if (entry.log_severity() == absl::LogSeverity::kWarning) return "WARN";
  return absl::LogSeverityName(entry.log_severity());
}

bool logs_json = false;

void WriteLine(absl::Time time, std::string_view level, std::string_view process,
               std::string_view message) {
  const std::string timestamp = absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", time, absl::UTCTimeZone());
  if (!logs_json) {
    WriteWhole(absl::StrFormat("%s %-5s %s: %s\n", timestamp, level, process, Printable(message)));
    return;
  }
  nlohmann::ordered_json line = {
      {"timestamp", timestamp}, {"level", level}, {"process", process}, {"message", message}};
  if (const auto* fields = ScopedLogFields::Current()) line.update(*fields);
  WriteWhole(line.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace) +
             "\n");
}

class LineSink : public absl::LogSink {
 public:
  LineSink(std::string process, bool debug) : process_(std::move(process)), debug_(debug) {}

  void Send(const absl::LogEntry& entry) override {
    // A fatal entry comes twice, the second time with the stack.
    if (!entry.stacktrace().empty()) {
      WriteWhole(entry.stacktrace());
      return;
    }
    const bool fatal = entry.log_severity() == absl::LogSeverity::kFatal;
    if (!debug_ && !fatal && IsFromLibrary(entry.source_filename())) return;
    const std::string place =
        fatal ? absl::StrFormat("%s:%d: ", entry.source_basename(), entry.source_line()) : "";
    WriteLine(entry.timestamp(), LevelName(entry), process_,
              absl::StrCat(place, entry.text_message()));
  }

 private:
  std::string process_;
  bool debug_;
};

}  // namespace

absl::Status SetUpLogging(std::string process) {
  // TGI allows filters for its own modules after the level, as in "info,text_generation=debug".
  const char* variable = std::getenv("LOG_LEVEL");
  const std::string_view text = variable == nullptr ? "" : variable;
  const std::string level =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(0, text.find(','))));
  const bool debug = level == "debug" || level == "trace";
  if (debug) {
    absl::SetGlobalVLogLevel(1);
  } else if (level == "warn" || level == "warning") {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  } else if (level == "error") {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
  } else if (!level.empty() && level != "info") {
    return absl::InvalidArgumentError(
        absl::StrFormat("LOG_LEVEL is \"%s\"; it must be debug, info, warn or error", text));
  }
  static absl::NoDestructor<LineSink> sink(std::move(process), debug);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(sink.get());
  return absl::OkStatus();
}

void LogAsJson() { logs_json = true; }

int PrintError(std::string_view program, const absl::Status& status) {
  if (logs_json) {
    WriteLine(absl::Now(), "ERROR", program, status.message());
  } else {
    WriteWhole(absl::StrFormat("%s: error: %s\n", program, Printable(status.message())));
  }
  return EXIT_FAILURE;
}

int RunMain(int argc, char** argv, absl::Status (*run)(const std::vector<std::string>& arguments)) {
  try {
    const absl::Status status = run({argv + 1, argv + argc});
    return status.ok() ? EXIT_SUCCESS : PrintError("nybble", status);
  } catch (const std::exception& error) {
    return PrintError("nybble", absl::InternalError(error.what()));
  }
}

}  // namespace nybble
