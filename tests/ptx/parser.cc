#include "tests/ptx/parser.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "tests/ptx/tokens.h"

namespace ptx {
namespace {

using Kind = Operand::Kind;

// ".reg .b32 %r<9>" declares %r0 to %r8. Without a count, the name is the register's.
struct RegisterRange {
  std::string_view name;
  std::optional<size_t> count;
  int bits = 0;
  size_t first_number = 0;
  int scope_depth = 0;
};

// Returns 0 for a type that is not known.
int BitsOfRegisterType(std::string_view type) {
  if (type == ".pred") return 1;
  int bits = 0;
  const bool known = type.size() == 4 && type[0] == '.' &&
                     std::string_view("bfsu").find(type[1]) != std::string_view::npos &&
                     absl::SimpleAtoi(type.substr(2), &bits);
  return known && (bits == 16 || bits == 32 || bits == 64) ? bits : 0;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(text), module_{.text = text} {}

  absl::StatusOr<Module> ParseModule() && {
    ABSL_RETURN_IF_ERROR(ParseHeader());
    while (!tokens_.next().empty()) {
      tokens_.Accept(".visible");
      if (tokens_.Accept(".entry")) {
        ABSL_RETURN_IF_ERROR(ParseEntry(module_.entries.emplace_back()));
      } else if (tokens_.Accept(".global")) {
        ABSL_RETURN_IF_ERROR(ParseGlobal(module_.globals.emplace_back()));
      } else if (tokens_.Accept(".extern")) {
        ABSL_RETURN_IF_ERROR(tokens_.Expect(".shared"));
        ABSL_ASSIGN_OR_RETURN(const Variable shared, ParseVariable());
        module_.shared_names.push_back(shared.name);
        ABSL_RETURN_IF_ERROR(tokens_.Expect(";"));
      } else {
        return tokens_.Unexpected("a known directive");
      }
    }
    return std::move(module_);
  }

 private:
  absl::Status ParseHeader() {
    ABSL_RETURN_IF_ERROR(tokens_.Expect(".version"));
    tokens_.Take();  // A later version adds instructions, and keeps the meaning of the old ones.
    ABSL_RETURN_IF_ERROR(tokens_.Expect(".target"));
    if (!absl::SimpleAtoi(absl::StripPrefix(tokens_.next(), "sm_"), &module_.generation)) {
      return tokens_.Unexpected("a target such as sm_90");
    }
    tokens_.Take();
    ABSL_RETURN_IF_ERROR(tokens_.Expect(".address_size"));
    return tokens_.Expect("64");
  }

  // .align 16 .b8 name[bytes]
  absl::StatusOr<Variable> ParseVariable() {
    Variable variable;
    ABSL_RETURN_IF_ERROR(tokens_.Expect(".align"));
    ABSL_ASSIGN_OR_RETURN(variable.alignment, tokens_.TakeNumber());
    ABSL_RETURN_IF_ERROR(tokens_.Expect(".b8"));
    ABSL_ASSIGN_OR_RETURN(variable.name, tokens_.TakeName());
    ABSL_RETURN_IF_ERROR(tokens_.Expect("["));
    if (tokens_.next() != "]") {
      ABSL_ASSIGN_OR_RETURN(variable.bytes, tokens_.TakeNumber());
    }
    ABSL_RETURN_IF_ERROR(tokens_.Expect("]"));
    return variable;
  }

  absl::Status ParseGlobal(Variable& global) {
    ABSL_ASSIGN_OR_RETURN(global, ParseVariable());
    if (tokens_.Accept("=")) {
      ABSL_RETURN_IF_ERROR(tokens_.Expect("{"));
      do {
        ABSL_ASSIGN_OR_RETURN(global.contents.emplace_back(), tokens_.TakeNumber());
      } while (global.contents.size() < global.bytes && tokens_.Accept(","));
      ABSL_RETURN_IF_ERROR(tokens_.Expect("}"));
    }
    global.contents.resize(global.bytes);
    return tokens_.Expect(";");
  }

  absl::Status ParseEntry(Entry& entry) {
    ABSL_ASSIGN_OR_RETURN(entry.name, tokens_.TakeName());
    ABSL_RETURN_IF_ERROR(tokens_.Expect("("));
    ABSL_RETURN_IF_ERROR(tokens_.Expect(".param"));
    ABSL_ASSIGN_OR_RETURN(entry.parameter, ParseVariable());
    ABSL_RETURN_IF_ERROR(tokens_.Expect(")"));
    while (!tokens_.Accept("{")) {
      if (tokens_.Accept(".maxntid")) {
        entry.most_threads = 1;
        do {
          ABSL_ASSIGN_OR_RETURN(const int extent, tokens_.TakeNumber());
          *entry.most_threads *= extent;
        } while (tokens_.Accept(","));
      } else if (tokens_.Accept(".minnctapersm")) {  // It only limits the registers of ptxas.
        ABSL_RETURN_IF_ERROR(tokens_.TakeNumber().status());
      } else {
        return tokens_.Unexpected("a known directive");
      }
    }
    for (scope_depth_ = 1; scope_depth_ > 0;) ABSL_RETURN_IF_ERROR(ParseStatement(entry));
    return absl::OkStatus();
  }

  absl::Status ParseStatement(Entry& entry) {
    if (tokens_.Accept("{")) {
      ++scope_depth_;
    } else if (tokens_.Accept("}")) {
      std::erase_if(registers_,
                    [&](const auto& range) { return range.scope_depth == scope_depth_; });
      --scope_depth_;
    } else if (tokens_.next().starts_with('.')) {
      ABSL_RETURN_IF_ERROR(ParseDirective(entry));
      return tokens_.Expect(";");
    } else {
      return ParseInstructionOrLabel(entry);
    }
    return absl::OkStatus();
  }

  absl::Status ParseDirective(Entry& entry) {
    if (tokens_.Accept(".reg")) return ParseRegisters(entry);
    if (tokens_.Accept(".local")) {
      ABSL_ASSIGN_OR_RETURN(entry.locals.emplace_back(), ParseVariable());
      return absl::OkStatus();
    }
    if (!tokens_.Accept(".pragma")) return tokens_.Unexpected("a known directive");
    // These two are hints to the optimizer of ptxas, and change no result.
    if (tokens_.next() != "\"nounroll\"" && !tokens_.next().starts_with("\"used_bytes_mask ")) {
      return tokens_.Unexpected("a known pragma");
    }
    tokens_.Take();
    return absl::OkStatus();
  }

  absl::Status ParseRegisters(Entry& entry) {
    const int bits = BitsOfRegisterType(tokens_.next());
    if (bits == 0) return tokens_.Unexpected("a known type of register");
    tokens_.Take();
    do {
      RegisterRange range{
          .bits = bits, .first_number = entry.registers, .scope_depth = scope_depth_};
      ABSL_ASSIGN_OR_RETURN(range.name, tokens_.TakeName());
      if (tokens_.Accept("<")) {
        ABSL_ASSIGN_OR_RETURN(range.count, tokens_.TakeNumber());
        ABSL_RETURN_IF_ERROR(tokens_.Expect(">"));
      }
      entry.registers += range.count.value_or(1);
      registers_.push_back(range);
    } while (tokens_.Accept(","));
    return absl::OkStatus();
  }

  absl::Status ParseInstructionOrLabel(Entry& entry) {
    Instruction instruction;
    if (tokens_.Accept("@")) {
      instruction.guard_is_negated = tokens_.Accept("!");
      ABSL_ASSIGN_OR_RETURN(instruction.guard, ParseScalar());
    }
    ABSL_ASSIGN_OR_RETURN(instruction.opcode, tokens_.TakeName());
    if (!instruction.guard && tokens_.Accept(":")) {
      entry.labels.push_back({instruction.opcode, entry.instructions.size()});
      return absl::OkStatus();
    }
    if (tokens_.next() != ";") {
      do {
        ABSL_ASSIGN_OR_RETURN(instruction.operands.emplace_back(), ParseOperand());
      } while (tokens_.Accept(","));
    }
    entry.instructions.push_back(std::move(instruction));
    return tokens_.Expect(";");
  }

  absl::StatusOr<Operand> ParseOperand() {
    Operand operand;
    if (tokens_.Accept("{")) {
      operand.kind = Kind::kVector;
      do {
        ABSL_ASSIGN_OR_RETURN(operand.parts.emplace_back(), ParseScalar());
      } while (tokens_.Accept(","));
      ABSL_RETURN_IF_ERROR(tokens_.Expect("}"));
    } else if (tokens_.Accept("[")) {
      operand.kind = Kind::kAddress;
      ABSL_ASSIGN_OR_RETURN(operand.parts.emplace_back(), ParseScalar());
      if (tokens_.Accept("+")) {
        ABSL_ASSIGN_OR_RETURN(operand.number, ParseInteger());
      }
      ABSL_RETURN_IF_ERROR(tokens_.Expect("]"));
    } else {
      ABSL_ASSIGN_OR_RETURN(operand, ParseScalar());
      if (tokens_.Accept("|")) {
        ABSL_ASSIGN_OR_RETURN(const Operand second, ParseScalar());
        return Operand{.kind = Kind::kPair, .parts = {operand, second}};
      }
    }
    return operand;
  }

  absl::StatusOr<Operand> ParseScalar() {
    if (tokens_.NextIsName()) return RegisterOrName(tokens_.Take());
    // 0f and 0d precede the hexadecimal bits of a float and of a double.
    const std::string_view token = tokens_.next();
    Operand literal{.kind = Kind::kFloat, .bits = token.starts_with("0f") ? 32 : 64};
    if ((token.starts_with("0f") || token.starts_with("0d")) &&
        std::ssize(token) == 2 + literal.bits / 4 &&
        absl::SimpleHexAtoi(token.substr(2), &literal.number)) {
      tokens_.Take();
      return literal;
    }
    ABSL_ASSIGN_OR_RETURN(const uint64_t number, ParseInteger());
    return Operand{.kind = Kind::kInteger, .number = number};
  }

  // The innermost declaration wins.
  Operand RegisterOrName(std::string_view name) const {
    for (const RegisterRange& range : std::views::reverse(registers_)) {
      if (!name.starts_with(range.name)) continue;
      const std::string_view digits = name.substr(range.name.size());
      size_t index = 0;
      if (range.count ? absl::SimpleAtoi(digits, &index) && index < range.count : digits.empty()) {
        return {Kind::kRegister, name, range.first_number + index, range.bits};
      }
    }
    return {Kind::kName, name};
  }

  // An expression such as (0xF0 & 0xCC) | 0xAA, without the operators before `level`.
  absl::StatusOr<uint64_t> ParseInteger(size_t level = 0) {
    constexpr std::string_view kOperators = "|^&";  // The last binds most tightly.
    if (level == kOperators.size()) return ParseUnary();
    ABSL_ASSIGN_OR_RETURN(uint64_t left, ParseInteger(level + 1));
    while (tokens_.Accept(kOperators.substr(level, 1))) {
      ABSL_ASSIGN_OR_RETURN(const uint64_t right, ParseInteger(level + 1));
      left = std::array{left | right, left ^ right, left & right}[level];
    }
    return left;
  }

  absl::StatusOr<uint64_t> ParseUnary() {
    if (tokens_.Accept("(")) {
      ABSL_ASSIGN_OR_RETURN(const uint64_t inner, ParseInteger());
      ABSL_RETURN_IF_ERROR(tokens_.Expect(")"));
      return inner;
    }
    const bool negated = tokens_.Accept("-");
    if (!negated && !tokens_.Accept("~")) return tokens_.TakeNumber();
    ABSL_ASSIGN_OR_RETURN(const uint64_t inner, ParseUnary());
    return negated ? -inner : ~inner;
  }

  Tokens tokens_;
  Module module_;
  std::vector<RegisterRange> registers_;  // Those in scope, in the order of their declaration.
  int scope_depth_ = 0;
};

}  // namespace

absl::StatusOr<Module> Parse(std::string_view text) { return Parser(text).ParseModule(); }

}  // namespace ptx
