// nybble-grammar: compiles grammars and makes masks for the router, which starts it. See channel.h.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <ctime>
#include <exception>
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/protocol/token_mask.h"
#include "router/text/grammar/channel.h"
#include "router/text/grammar/worker/vocabulary.h"
#include "xgrammar/compiler.h"
#include "xgrammar/matcher.h"

namespace nybble::grammar {
namespace {

// Most grammars compile within this much processor time. After it, compiling goes on at the lowest
// priority, so that it takes nothing from shards on the CPU.
constexpr double kQuickCompileSeconds = 0.25;
constexpr int kLowestPriority = 19;
constexpr auto kCheckPeriod = std::chrono::milliseconds(10);

constexpr int64_t kMaxMemoryKibibytes = 1 << 20;

// A whole step waits for each of its masks. So a sequence gains this much processor time for each,
// can save up to the second figure, and ends when it has none left.
constexpr double kSecondsPerMask = 0.05;
constexpr double kMaxSavedSeconds = 2;

// XGrammar keeps the masks of the rules that it has seen, and the children inherit them. These
// rules are in nearly every grammar, and are the costliest.
constexpr const char* kCommonFormat = R"({"type": "json_schema", "max_whitespace_cnt": 1,
    "json_schema": {"type": "object", "properties": {"a": {"type": "string"}, "b": {}}}})";

double ProcessorSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

bool HasTooMuchMemory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss > kMaxMemoryKibibytes;
}

// The processes end only when the router closes their sockets, so that it can drain after a signal
// to the whole group. No one waits for a child. If memory runs out, these are the first to go.
void DetachFromRouter() {
  std::vector<int> inherited;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    inherited.push_back(std::stoi(entry.path().filename()));
  for (const int descriptor : inherited) {
    if (descriptor > kInheritedSocket) close(descriptor);
  }
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) std::signal(number, SIG_IGN);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::ofstream("/proc/self/oom_score_adj") << 1000;
}

xgrammar::CompiledGrammar CompileFormat(xgrammar::GrammarCompiler& compiler,
                                        std::string_view format) {
  return compiler.CompileStructuralTag(
      absl::StrCat(R"({"type": "structural_tag", "format": )", format, "}"));
}

[[noreturn]] void Refuse(const Channel& router, const std::string& problem) {
  router.Send(std::array{Outcome{absl::StatusCode::kInvalidArgument}});
  router.Send(problem);
  _exit(0);
}

// Compiles on a second thread, since a thread that has lowered its priority cannot raise it again.
xgrammar::CompiledGrammar CompileWithinLimits(xgrammar::GrammarCompiler& compiler,
                                              const Channel& router, double max_seconds) {
  const std::optional<std::vector<char>> format = router.Receive<char>();
  if (!format) _exit(0);
  std::atomic<id_t> thread_id = 0;
  std::future<xgrammar::CompiledGrammar> result = std::async(std::launch::async, [&] {
    thread_id = syscall(SYS_gettid);
    return CompileFormat(compiler, {format->data(), format->size()});
  });
  while (result.wait_for(kCheckPeriod) != std::future_status::ready) {
    if (router.HasNews(absl::InfinitePast())) _exit(0);
    if (HasTooMuchMemory()) Refuse(router, "takes more than 1 GiB to compile");
    if (ProcessorSeconds() > max_seconds)
      Refuse(router, absl::StrCat("takes more than ", max_seconds, " seconds to compile"));
    if (ProcessorSeconds() > kQuickCompileSeconds && thread_id != 0)
      setpriority(PRIO_PROCESS, thread_id.exchange(0), kLowestPriority);
  }
  try {
    xgrammar::CompiledGrammar grammar = result.get();
    router.Send(
        std::array{Outcome{.kibibytes = static_cast<int32_t>(grammar.MemorySizeBytes() >> 10)}});
    router.Send(std::string());
    return grammar;
  } catch (const std::exception& error) {
    Refuse(router, absl::StrCat("cannot be compiled: ", absl::StripAsciiWhitespace(error.what())));
  }
}

// SIGPROF then ends the process.
void LimitProcessorTime(double seconds) {
  const itimerval timer{.it_value = absl::ToTimeval(absl::Seconds(seconds))};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

void AppendRow(xgrammar::GrammarMatcher& matcher, const Vocabulary& vocabulary, TokenId previous,
               std::vector<uint32_t>& rows) {
  auto words = static_cast<int64_t>(MaskWords(vocabulary.info().GetVocabSize()));
  rows.push_back(matcher.IsCompleted() ? 1 : 0);
  rows.resize(rows.size() + words);
  const std::span mask = std::span(rows).last(words);
  DLTensor tensor{.data = mask.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words};
  matcher.FillNextTokenBitmask(&tensor);
  vocabulary.RemoveIllFormed(previous, mask);
}

// Returns at any fault, which the router takes for the failure of this one sequence.
void ServeSequence(const xgrammar::CompiledGrammar& grammar, const Vocabulary& vocabulary,
                   const Channel& router) {
  xgrammar::GrammarMatcher matcher(grammar);
  TokenId last = kNoToken;
  double saved_seconds = kMaxSavedSeconds;
  while (const std::optional<std::vector<TokenId>> message = router.Receive<TokenId>()) {
    const auto separator = std::ranges::find(*message, kNoToken);
    const std::span drafts(separator + 1, message->end());
    const double start = ProcessorSeconds();
    saved_seconds =
        std::min(saved_seconds, kMaxSavedSeconds) + kSecondsPerMask * (1 + drafts.size());
    LimitProcessorTime(saved_seconds);
    for (const TokenId id : std::span(message->begin(), separator)) {
      if (!matcher.AcceptToken(id)) return;
      last = id;
    }
    std::vector<uint32_t> rows;
    AppendRow(matcher, vocabulary, last, rows);
    int accepted = 0;
    for (; accepted < std::ssize(drafts) && matcher.AcceptToken(drafts[accepted]); ++accepted) {
      AppendRow(matcher, vocabulary, drafts[accepted], rows);
    }
    matcher.Rollback(accepted);
    saved_seconds -= ProcessorSeconds() - start;
    if (saved_seconds <= 0 || HasTooMuchMemory() || !router.Send(rows)) return;
  }
}

// Each call of ServeForks returns in a new child.
[[noreturn]] void Serve(Channel router) {
  const auto setup = router.Receive<Setup>();
  const auto sizes = router.Receive<uint32_t>();
  const auto bytes = router.Receive<char>();
  if (!setup || !sizes || !bytes) _exit(0);
  const Vocabulary vocabulary(*sizes, {bytes->data(), bytes->size()});
  xgrammar::GrammarCompiler compiler(vocabulary.info(), /*max_threads=*/1);
  CompileFormat(compiler, kCommonFormat);

  router = std::move(router).ServeForks();
  const xgrammar::CompiledGrammar grammar =
      CompileWithinLimits(compiler, router, setup->front().max_compile_seconds);

  router = std::move(router).ServeForks();
  ServeSequence(grammar, vocabulary, router);
  _exit(0);  // Destructors would only copy the pages that this process shares with its parent.
}

}  // namespace
}  // namespace nybble::grammar

int main(int argc, char** argv) {
  using nybble::grammar::kInheritedSocket;
  if (argc > 1 || send(kInheritedSocket, "", 0, MSG_NOSIGNAL) != 0) {
    std::cerr << "nybble-grammar runs grammars for nybble-router, which starts it by itself.\n";
    return argc == 2 && std::string_view(argv[1]) == "--help" ? 0 : 1;
  }
  nybble::grammar::DetachFromRouter();
  try {
    nybble::grammar::Serve(nybble::grammar::Channel(kInheritedSocket));
  } catch (const std::exception&) {
    return 1;  // Uncaught, its message would be printed, and may quote a client's grammar.
  }
}
