// For parsers that read from a folder.
#ifndef NYBBLE_TESTS_FUZZ_SCRATCH_FILE_H_
#define NYBBLE_TESTS_FUZZ_SCRATCH_FILE_H_

#include <filesystem>
#include <fstream>
#include <string_view>

namespace nybble {

// Writes the file into the working directory, which each fuzzer has to itself, and returns that.
inline std::filesystem::path FolderWith(const char* name, std::string_view bytes) {
  std::ofstream(name, std::ios::binary) << bytes;
  return ".";
}

}  // namespace nybble

#endif  // NYBBLE_TESTS_FUZZ_SCRATCH_FILE_H_
