#include "tests/ptx/instructions/instruction_set.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace ptx {

const InstructionSet& InstructionSet::Get() {
  static const InstructionSet kSet = [] {
    InstructionSet set;
    DefineIntegerInstructions(set);
    DefineFloatInstructions(set);
    DefineHalfInstructions(set);
    DefineTensorCoreInstructions(set);
    DefineMemoryInstructions(set);
    DefineCooperationInstructions(set);
    return set;
  }();
  return kSet;
}

void InstructionSet::Define(std::string_view pattern, const Definition& definition) {
  const size_t open = pattern.find('{');
  if (open == std::string_view::npos) {
    definitions_[std::string(pattern)].push_back(definition);
    return;
  }
  const size_t close = pattern.find('}', open);
  for (const auto choice : absl::StrSplit(pattern.substr(open + 1, close - open - 1), ',')) {
    Define(absl::StrCat(pattern.substr(0, open), choice, pattern.substr(close + 1)), definition);
  }
}

std::span<const Definition> InstructionSet::Find(std::string_view opcode) const {
  const auto found = definitions_.find(std::string(opcode));
  if (found == definitions_.end()) return {};
  return found->second;
}

}  // namespace ptx
