// A defect of the emulated GPU or of a library, which the self-test is to find.

#ifndef NYBBLE_TESTS_SIMT_INJECTED_FAULT_H_
#define NYBBLE_TESTS_SIMT_INJECTED_FAULT_H_

#include <string>
#include <string_view>

namespace simt {

// One run of a kernel, a library product or a collective.
struct Occasion {
  // A kernel's name, "cublasLt", "AllReduce fp32", "AllReduce bf16", "AllGather" or "Broadcast".
  std::string_view site;
  int gpu = 0;
  bool in_graph = false;
  bool overlapped = false;  // Launched so that it may start before the prior kernel has ended.
};

struct InjectedFault {
  // Reads SIMT_FAULT's form: the site, and then any of "overlapped", "in-graph", "crashes",
  // "hangs", "gpu=N" and "every=N", with commas between.
  static InjectedFault Parse(std::string_view text);

  // Counts the occasion, and returns whether it goes wrong.
  bool Strikes(const Occasion& occasion) const;

  std::string site;  // Part of an occasion's. If empty, there is no fault.
  bool only_overlapped = false;
  bool only_in_graph = false;
  bool crashes = false;  // A kernel then spoils its stream, rather than a number.
  bool hangs =
      false;       // A kernel then blocks the host's call for ever, and a collective never ends.
  int gpu = -1;    // If negative, any.
  int period = 1;  // One in so many matching occasions goes wrong, as with a race.
};

}  // namespace simt

#endif  // NYBBLE_TESTS_SIMT_INJECTED_FAULT_H_
