// PTX as it is written, before any instruction has a meaning. All views are into the PTX's text.
#ifndef NYBBLE_TESTS_PTX_SYNTAX_H_
#define NYBBLE_TESTS_PTX_SYNTAX_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace ptx {

// An error that gives the number and the text of the line in which `place` lies.
absl::Status ErrorAt(std::string_view text, std::string_view place, std::string_view message);

struct Operand {
  enum class Kind {
    kName,      // A variable, a label, a special register such as %tid.x, or the sink "_".
    kRegister,  // `number` tells it from the kernel's other registers, in whatever scope.
    kInteger,   // `number` is its value.
    kFloat,     // `number` is its bits.
    kVector,    // {parts[0], parts[1], ...}
    kPair,      // parts[0]|parts[1]
    kAddress,   // [parts[0] + number]
  };

  Kind kind = Kind::kName;
  std::string_view name;
  uint64_t number = 0;
  int bits = 0;  // Of a register or a float. A predicate has 1.
  std::vector<Operand> parts;
};

struct Instruction {
  std::string_view opcode;  // With all its modifiers, such as "ld.shared.v4.f32".
  std::vector<Operand> operands;
  std::optional<Operand> guard;  // The predicate after "@".
  bool guard_is_negated = false;
};

struct Label {
  std::string_view name;
  size_t instruction = 0;  // The index of the one that follows it.
};

// An array of bytes.
struct Variable {
  std::string_view name;
  size_t alignment = 1;
  size_t bytes = 0;
  std::vector<uint8_t> contents;
};

struct Entry {
  std::string_view name;
  Variable parameter;  // Each of our kernels takes one struct.
  std::optional<int> most_threads;
  std::vector<Variable> locals;
  size_t registers = 0;
  std::vector<Instruction> instructions;
  std::vector<Label> labels;
};

struct Module {
  std::string_view text;
  int generation = 0;                          // 90 for ".target sm_90".
  std::vector<std::string_view> shared_names;  // Each names the start of dynamic shared memory.
  std::vector<Variable> globals;
  std::vector<Entry> entries;
};

}  // namespace ptx

#endif  // NYBBLE_TESTS_PTX_SYNTAX_H_
