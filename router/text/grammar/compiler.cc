#include "router/text/grammar/compiler.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/printable.h"

namespace nybble::grammar {
namespace {

constexpr auto kAbandonPoll = std::chrono::milliseconds(20);

// A slow compile yields the processor to everything else, so by the clock it may take much longer
// than Options::max_seconds.
constexpr absl::Duration kMaxWait = absl::Minutes(2);

constexpr size_t kMaxErrorBytes = 300;

}  // namespace

Compiler::Compiler(const text::Tokenizer& tokenizer, int vocab_size, Options options)
    : tokenizer_(tokenizer), vocab_size_(vocab_size), options_(std::move(options)) {}

Compiler::~Compiler() { EndVocabularyProcess(); }

std::optional<Compiler::Result> Compiler::Find(std::string_view format) {
  const std::scoped_lock lock(cache_mutex_);
  return FindLocked(format);
}

// Calls for the same format wait for the first, and take over if that is abandoned.
Compiler::Result Compiler::Compile(const std::string& format, absl::FunctionRef<bool()> abandoned) {
  std::unique_lock lock(cache_mutex_);
  while (true) {
    if (std::optional<Result> found = FindLocked(format)) return *std::move(found);
    if (compiling_.insert(format).second) break;
    compiled_.wait_for(lock, kAbandonPoll);
    if (abandoned()) return absl::CancelledError();
  }
  lock.unlock();
  const absl::Cleanup release = [&] {
    const std::scoped_lock relock(cache_mutex_);
    compiling_.erase(format);
    compiled_.notify_all();
  };
  Entry entry = CompileAnew(format, abandoned);
  Result result = entry.result;
  if (result.ok() || absl::IsInvalidArgument(result.status())) Remember(std::move(entry));
  return result;
}

Compiler::Entry Compiler::CompileAnew(const std::string& format,
                                      absl::FunctionRef<bool()> abandoned) {
  absl::StatusOr<Channel> channel = ForkGrammarProcess();
  if (!channel.ok()) return {.result = channel.status()};
  channel->Send(format);
  const absl::Time deadline = absl::Now() + kMaxWait;
  while (!channel->HasNews(absl::Now() + absl::FromChrono(kAbandonPoll))) {
    if (abandoned()) return {.result = absl::CancelledError()};
    if (absl::Now() < deadline) continue;
    return {.result = absl::ResourceExhaustedError(
                "Model is overloaded: no time is left for a grammar that is slow to compile")};
  }
  const std::optional<std::vector<Outcome>> outcome = channel->Receive<Outcome>(deadline);
  const std::optional<std::vector<char>> error = channel->Receive<char>(deadline);
  if (!outcome || outcome->size() != 1 || !error) {
    return {.result = absl::InternalError("The process that compiled the grammar has failed")};
  }
  const auto [code, kibibytes] = outcome->front();
  const size_t bytes = format.size() + (static_cast<size_t>(kibibytes) << 10);
  if (code != absl::StatusCode::kOk) {
    const std::string_view message(error->data(), std::min(error->size(), kMaxErrorBytes));
    return {format, absl::Status(code, Printable(message)), bytes};
  }
  return {format, std::make_shared<const CompiledGrammar>(*std::move(channel), vocab_size_), bytes};
}

std::optional<Compiler::Result> Compiler::FindLocked(std::string_view format) {
  const auto found = std::ranges::find(cache_, format, &Entry::format);
  if (found == cache_.end()) return std::nullopt;
  if (found->result.ok() && (*found->result)->has_died()) {
    cache_.erase(found);
    return std::nullopt;
  }
  cache_.splice(cache_.begin(), cache_, found);
  return found->result;
}

void Compiler::Remember(Entry entry) {
  const std::scoped_lock lock(cache_mutex_);
  cache_.push_front(std::move(entry));
  size_t bytes = 0;
  for (const Entry& each : cache_) bytes += each.bytes;
  for (; cache_.size() > options_.max_cached_grammars || bytes > options_.max_cached_bytes;
       cache_.pop_back()) {
    bytes -= cache_.back().bytes;
  }
}

absl::StatusOr<Channel> Compiler::ForkGrammarProcess() {
  const std::scoped_lock lock(process_mutex_);
  // The process never writes, so any news is of its end.
  if (vocabulary_.HasNews(absl::InfinitePast())) {
    ABSL_RETURN_IF_ERROR(StartVocabularyProcess());
  }
  return vocabulary_.Fork();
}

absl::Status Compiler::StartVocabularyProcess() {
  EndVocabularyProcess();
  std::error_code ignored;  // Starting the program then fails.
  std::string program = options_.program.empty()
                            ? std::filesystem::read_symlink("/proc/self/exe", ignored)
                                  .replace_filename("nybble-grammar")
                            : options_.program;
  auto [ours, theirs] = Channel::Pair();
  const std::array<char*, 2> arguments = {program.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, theirs.socket(), kInheritedSocket);
  pid_t process = 0;
  if (error == 0)
    error = posix_spawn(&process, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    return absl::InternalError(
        absl::StrCat("Cannot start nybble-grammar, which compiles grammars: ",
                     std::generic_category().message(error)));
  }
  vocabulary_process_ = process;
  vocabulary_ = std::move(ours);
  theirs = Channel();

  std::vector<uint32_t> sizes;
  std::string bytes;
  for (TokenId id = 0; id < vocab_size_; ++id) {
    sizes.push_back(tokenizer_.TokenBytes(id).size());
    bytes += tokenizer_.TokenBytes(id);
  }
  vocabulary_.Send(std::array{Setup{options_.max_seconds}});
  vocabulary_.Send(sizes);
  vocabulary_.Send(bytes);
  return absl::OkStatus();
}

void Compiler::EndVocabularyProcess() {
  if (vocabulary_process_ == 0) return;
  kill(vocabulary_process_, SIGKILL);
  waitpid(std::exchange(vocabulary_process_, 0), nullptr, 0);
}

}  // namespace nybble::grammar
