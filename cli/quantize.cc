// `nybble quantize`.
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "cli/child_process.h"
#include "cli/commands.h"

namespace nybble {

absl::Status RunQuantize(const std::vector<std::string>& arguments) {
  std::string program = ProgramFolder() / "nybble-quantize";
  std::vector<std::string> copies = arguments;
  std::vector<char*> pointers = {program.data()};
  for (std::string& argument : copies) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  execv(program.c_str(), pointers.data());
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot run ", program));
}

}  // namespace nybble
