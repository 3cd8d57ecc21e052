// The instructions that the translator knows: what operands each takes, and what runs it.
//
// Each is listed under its whole opcode, so an unknown modifier makes an unknown instruction. The
// meanings are those of the PTX manual. They share no code with the emulator's own instructions.
#ifndef NYBBLE_TESTS_PTX_INSTRUCTIONS_INSTRUCTION_SET_H_
#define NYBBLE_TESTS_PTX_INSTRUCTIONS_INSTRUCTION_SET_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tests/ptx/kernel.h"

namespace ptx {

// What an instruction wants as one operand. Each value takes one slot, or two if it has 64 bits.
struct Parameter {
  enum class Role {
    kOutput,
    kInput,
    kAddress,  // Takes three slots: the two halves of the base, and a signed offset.
    kLabel,    // Takes no slot.
    kLiteral,  // An integer from `least` to `most`.
  };

  Role role = Role::kInput;
  int bits = 32;  // 1 is a predicate.
  int count = 1;  // More make a vector in braces.
  bool is_float = false;
  bool is_signed = false;
  bool may_be_wider = false;    // Loads, stores and conversions also take a wider register.
  bool with_predicate = false;  // An output that may be followed by "|p", in one more slot.
  uint32_t least = 0;
  uint32_t most = 0;
};

inline Parameter Output(int bits, int count = 1) { return {Parameter::Role::kOutput, bits, count}; }
inline Parameter Input(int bits, int count = 1) { return {Parameter::Role::kInput, bits, count}; }
inline Parameter Literal(uint32_t least, uint32_t most) {
  return {.role = Parameter::Role::kLiteral, .least = least, .most = most};
}

struct Definition {
  Step::Run run = nullptr;
  std::vector<Parameter> parameters;  // The outputs come first.
  Flow flow = Flow::kNext;
};

class InstructionSet {
 public:
  static const InstructionSet& Get();

  // A pattern such as "add.{s,u}32" or "bra{,.uni}" stands for each of its choices.
  void Define(std::string_view pattern, const Definition& definition);

  // Several if the opcode has forms with different operands, and none if it is not known.
  std::span<const Definition> Find(std::string_view opcode) const;

 private:
  std::unordered_map<std::string, std::vector<Definition>> definitions_;
};

void DefineIntegerInstructions(InstructionSet& set);
void DefineFloatInstructions(InstructionSet& set);
void DefineHalfInstructions(InstructionSet& set);
void DefineTensorCoreInstructions(InstructionSet& set);
void DefineMemoryInstructions(InstructionSet& set);
void DefineCooperationInstructions(InstructionSet& set);

}  // namespace ptx

#endif  // NYBBLE_TESTS_PTX_INSTRUCTIONS_INSTRUCTION_SET_H_
