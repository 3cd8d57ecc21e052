// Compiles grammars for one vocabulary, in other processes, and keeps the latest. See channel.h.

#ifndef NYBBLE_ROUTER_TEXT_GRAMMAR_COMPILER_H_
#define NYBBLE_ROUTER_TEXT_GRAMMAR_COMPILER_H_

#include <sys/types.h>

#include <condition_variable>
#include <cstddef>
#include <filesystem>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "router/text/grammar/channel.h"
#include "router/text/grammar/matcher.h"
#include "router/text/tokenizer/tokenizer.h"

namespace nybble::grammar {

// Its process ends with the last reference to it. Its matchers do not need it.
class CompiledGrammar {
 public:
  CompiledGrammar(Channel channel, int vocab_size)
      : channel_(std::move(channel)), vocab_size_(vocab_size) {}

  // Thread-safe.
  Matcher NewMatcher() const { return {channel_.Fork(), vocab_size_}; }

  bool has_died() const { return channel_.HasNews(absl::InfinitePast()); }

 private:
  Channel channel_;
  int vocab_size_;
};

// Thread-safe. The first process starts with the first grammar, and again if it has died.
class Compiler {
 public:
  struct Options {
    std::filesystem::path program;  // By default nybble-grammar, beside this process's program.
    double max_seconds = 10;        // Of processor time, for one grammar.
    size_t max_cached_grammars = 32;
    size_t max_cached_bytes = size_t{256} << 20;
  };

  // An INVALID_ARGUMENT's message continues the name of the client's field, and may quote it.
  using Result = absl::StatusOr<std::shared_ptr<const CompiledGrammar>>;

  // `vocab_size` is the model's. `tokenizer` must outlive this object.
  Compiler(const text::Tokenizer& tokenizer, int vocab_size, Options options);
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;
  ~Compiler();

  // The result for a Grammar::format, if it is cached. A refusal is cached too. Never blocks.
  std::optional<Result> Find(std::string_view format);

  // Blocks until the result is there, or until the call is `abandoned`, which ends the compiling.
  Result Compile(const std::string& format, absl::FunctionRef<bool()> abandoned);

 private:
  struct Entry {
    std::string format;
    Result result;
    size_t bytes = 0;
  };

  Entry CompileAnew(const std::string& format, absl::FunctionRef<bool()> abandoned);
  std::optional<Result> FindLocked(std::string_view format);
  void Remember(Entry entry);
  absl::StatusOr<Channel> ForkGrammarProcess();
  absl::Status StartVocabularyProcess();
  void EndVocabularyProcess();

  const text::Tokenizer& tokenizer_;
  const int vocab_size_;
  const Options options_;

  std::mutex cache_mutex_;  // Guards the next three.
  std::list<Entry> cache_;  // The latest used comes first.
  std::set<std::string_view> compiling_;
  std::condition_variable compiled_;

  std::mutex process_mutex_;  // Guards the rest.
  Channel vocabulary_;
  pid_t vocabulary_process_ = 0;
};

}  // namespace nybble::grammar

#endif  // NYBBLE_ROUTER_TEXT_GRAMMAR_COMPILER_H_
