// Loads, stores, atomics and asynchronous copies. The emulator checks each access to global and
// shared memory, for each lane.
#include <bit>
#include <cstring>
#include <functional>
#include <string>

#include "tests/ptx/instructions/lanewise.h"

namespace ptx {
namespace {

using simt::Access;
using simt::LaneAddresses;

// Generic and global addresses are the host's own. The others count from kSpaceStart.
enum class Space { kGeneric, kShared, kParameter, kLocal };

constexpr Parameter kAddress = {.role = Parameter::Role::kAddress};
constexpr int kAddressSlots = 3;

template <typename Action>
void ForEachLane(LaneMask lanes, Action action) {
  for (; lanes != 0; lanes &= lanes - 1) action(std::countr_zero(lanes));
}

std::byte* HostAddress(const Warp& warp, Space space, uint64_t address, int lane) {
  const auto offset = static_cast<int32_t>(address - kSpaceStart);
  switch (space) {
    case Space::kShared:
      return warp.shared + offset;
    case Space::kParameter:
      return const_cast<std::byte*>(warp.args) + offset;
    case Space::kLocal:
      return warp.locals + lane * kMostLocalBytes + offset;
    case Space::kGeneric:
      break;
  }
  return std::bit_cast<std::byte*>(address);
}

// Of the address operand whose slots begin at `index`.
template <Space kSpace>
LaneAddresses HostAddresses(const Warp& warp, const Step& step, int index) {
  const LaneValues<uint64_t> base(warp, step, index);
  const auto offset = static_cast<int32_t>(warp.At(step, index + 2)[0]);
  LaneAddresses addresses;
  for (int lane = 0; lane < kLanes; ++lane) {
    addresses[lane] = HostAddress(warp, kSpace, base.Get(lane) + offset, lane);
  }
  return addresses;
}

bool LiesAlignedIn(const void* start, size_t size, const void* address, size_t bytes) {
  const size_t offset = std::bit_cast<uintptr_t>(address) - std::bit_cast<uintptr_t>(start);
  return offset < size && bytes <= size - offset && (offset & (bytes - 1)) == 0;
}

// HostAddresses, once the active lanes' accesses have passed their checks.
template <Space kSpace>
LaneAddresses CheckedAddresses(const Warp& warp, const Step& step, int index, size_t bytes,
                               Access access) {
  const LaneAddresses addresses = HostAddresses<kSpace>(warp, step, index);
  LaneMask lanes = warp.active;
  if constexpr (kSpace == Space::kParameter || kSpace == Space::kLocal) {
    const size_t size = kSpace == Space::kLocal ? warp.kernel.local_bytes : warp.kernel.args_bytes;
    ForEachLane(lanes, [&](int lane) {
      if (LiesAlignedIn(HostAddress(warp, kSpace, kSpaceStart, lane), size, addresses[lane],
                        bytes)) {
        return;
      }
      simt::ActAsLane(lane);
      simt::Fault("a parameter or local memory is accessed out of bounds, or misaligned");
    });
    return addresses;
  }
  const std::vector<uint8_t>& tables = *warp.kernel.tables;
  if (kSpace == Space::kGeneric && access == Access::kRead && !tables.empty()) {
    ForEachLane(warp.active, [&](int lane) {
      if (LiesAlignedIn(tables.data(), tables.size(), addresses[lane], bytes)) lanes ^= 1U << lane;
    });
  }
  simt::CheckAccesses(lanes, addresses, bytes, access);
  return addresses;
}

// Most loads of a parameter have one address for all lanes. Returns false for any other.
template <typename Element, int kCount>
bool BroadcastParameter(Warp& warp, const Step& step) {
  const Slot& bases = warp.At(step, kCount);
  uint32_t differences = 0;
  for (const uint32_t base : bases) differences |= base ^ bases[0];
  const std::byte* address =
      HostAddress(warp, Space::kParameter, bases[0] + warp.At(step, kCount + 2)[0], 0);
  Element values[kCount];
  if (differences != 0 ||
      !LiesAlignedIn(warp.args, warp.kernel.args_bytes, address, sizeof(values))) {
    return false;
  }
  std::memcpy(values, address, sizeof(values));
  for (int i = 0; i < kCount; ++i) warp.At(step, i).fill(values[i]);
  return true;
}

// A 64-bit value moves as two elements of 32 bits.
template <Space kSpace, typename Element, int kCount>
void Load(Warp& warp, const Step& step) {
  if (kSpace == Space::kParameter && BroadcastParameter<Element, kCount>(warp, step)) return;
  const LaneAddresses addresses =
      CheckedAddresses<kSpace>(warp, step, kCount, kCount * sizeof(Element), Access::kRead);
  Element values[kLanes][kCount];
  // A lane that is not active reads what the first active one does.
  const std::byte* const fallback = addresses[std::countr_zero(warp.active)];
  for (int lane = 0; lane < kLanes; ++lane) {
    const bool is_active = (warp.active >> lane & 1) != 0;
    std::memcpy(values[lane], is_active ? addresses[lane] : fallback, sizeof(values[lane]));
  }
  std::array<Slot, kCount> slots;
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < kCount; ++i) slots[i][lane] = values[lane][i];
  }
  for (int i = 0; i < kCount; ++i) warp.At(step, i) = slots[i];
}

template <Space kSpace, typename Element, int kCount>
void Store(Warp& warp, const Step& step) {
  const LaneAddresses addresses =
      CheckedAddresses<kSpace>(warp, step, 0, kCount * sizeof(Element), Access::kWrite);
  Element values[kLanes][kCount];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < kCount; ++i) values[lane][i] = warp.At(step, kAddressSlots + i)[lane];
  }
  ForEachLane(warp.active,
              [&](int lane) { std::memcpy(addresses[lane], values[lane], sizeof(values[lane])); });
}

// The patterns of a space's opcodes, up to the vector's size.
struct Opcodes {
  std::string load;
  std::string store;  // Empty if the space is read-only.
};

template <Space kSpace, typename T, int kCount>
void DefineMoves(InstructionSet& set, const Opcodes& opcodes, const std::string& suffix) {
  using Element = std::conditional_t<sizeof(T) >= 4, uint32_t, T>;
  constexpr int kElements = kCount * kSlotsOf<T>;
  Parameter values = ParameterOf<T>(Parameter::Role::kOutput);
  values.count = kCount;
  values.may_be_wider = true;
  set.Define(opcodes.load + suffix, {Load<kSpace, Element, kElements>, {values, kAddress}});
  if (opcodes.store.empty()) return;
  values.role = Parameter::Role::kInput;
  set.Define(opcodes.store + suffix, {Store<kSpace, Element, kElements>, {kAddress, values}});
}

template <Space kSpace, typename T>
void DefineVectors(InstructionSet& set, const Opcodes& opcodes, const std::string& type) {
  DefineMoves<kSpace, T, 1>(set, opcodes, type);
  DefineMoves<kSpace, T, 2>(set, opcodes, ".v2" + type);
  if constexpr (sizeof(T) < 8) DefineMoves<kSpace, T, 4>(set, opcodes, ".v4" + type);
}

template <Space kSpace>
void DefineLoadsAndStores(InstructionSet& set, const Opcodes& opcodes) {
  DefineVectors<kSpace, uint8_t>(set, opcodes, ".{b,u}8");
  DefineVectors<kSpace, uint16_t>(set, opcodes, ".{b,u}16");
  DefineVectors<kSpace, uint32_t>(set, opcodes, ".{b,u,f}32");
  DefineVectors<kSpace, int32_t>(set, opcodes, ".s32");
  DefineVectors<kSpace, uint64_t>(set, opcodes, ".{b,s,u,f}64");
}

template <Space kSpace, typename Update>
Definition Atomic(Update /*update*/) {
  const auto run = [](Warp& warp, const Step& step) {
    const LaneAddresses addresses =
        CheckedAddresses<kSpace>(warp, step, 1, sizeof(uint32_t), Access::kAtomic);
    ForEachLane(warp.active, [&](int lane) {
      auto* word = reinterpret_cast<uint32_t*>(addresses[lane]);
      const uint32_t operand = warp.At(step, 1 + kAddressSlots)[lane];
      warp.At(step, 0)[lane] = std::exchange(*word, Update()(*word, operand));
    });
  };
  return {run, {Output(32), kAddress, Input(32)}};
}

// One block runs at a time, so every access is ordered as strongly as any modifier can ask.
template <Space kSpace>
void DefineAtomics(InstructionSet& set, const std::string& space) {
  const std::string atom = "atom{,.acq_rel.gpu}" + space;
  set.Define(atom + ".add.{s,u}32", Atomic<kSpace>(std::plus<>()));
  set.Define(atom + ".or.b32", Atomic<kSpace>(std::bit_or<>()));
  set.Define(atom + ".inc.u32",
             Atomic<kSpace>([](uint32_t old, uint32_t last) { return old >= last ? 0 : old + 1; }));
}

template <Space kSpace>
void DefineAddressConversions(InstructionSet& set, const std::string& space) {
  const auto to_generic = [](Warp& warp, const Step& step) {
    const LaneValues<uint64_t> output(warp, step, 0);
    const LaneValues<uint64_t> input(warp, step, 2);
    for (int lane = 0; lane < kLanes; ++lane) {
      output.Set(lane, std::bit_cast<uint64_t>(HostAddress(warp, kSpace, input.Get(lane), lane)));
    }
  };
  const auto from_generic = [](Warp& warp, const Step& step) {
    const LaneValues<uint64_t> output(warp, step, 0);
    const LaneValues<uint64_t> input(warp, step, 2);
    for (int lane = 0; lane < kLanes; ++lane) {
      output.Set(lane,
                 input.Get(lane) - std::bit_cast<uint64_t>(HostAddress(warp, kSpace, 0, lane)));
    }
  };
  set.Define("cvta" + space + ".u64", {to_generic, {Output(64), Input(64)}});
  set.Define("cvta.to" + space + ".u64", {from_generic, {Output(64), Input(64)}});
}

void DefineAsynchronousCopies(InstructionSet& set) {
  const auto copy = [](Warp& warp, const Step& step) {
    const LaneAddresses to = HostAddresses<Space::kShared>(warp, step, 0);
    const LaneAddresses from = HostAddresses<Space::kGeneric>(warp, step, kAddressSlots);
    simt::CopyAsync(warp.active, to, from);
  };
  const auto commit = [](Warp& warp, const Step&) {
    simt::AsEachLane(warp.active, [](int) { simt::CommitCopies(); });
  };
  const auto wait = [](Warp& warp, const Step& step) {
    const auto pending_groups = static_cast<int>(warp.At(step, 0)[0]);
    simt::AsEachLane(warp.active, [&](int) { simt::WaitForCopies(pending_groups); });
  };
  set.Define("cp.async.cg.shared.global",
             {copy, {kAddress, kAddress, Literal(simt::kCopyBytes, simt::kCopyBytes)}});
  set.Define("cp.async.commit_group", {commit, {}});
  set.Define("cp.async.wait_group", {wait, {Literal(0, INT32_MAX)}});
}

}  // namespace

void DefineMemoryInstructions(InstructionSet& set) {
  // There are no caches here for .cg and .nc to choose among.
  DefineLoadsAndStores<Space::kGeneric>(set,
                                        {"ld{,.global,.global.cg,.global.nc}", "st{,.global}"});
  DefineLoadsAndStores<Space::kShared>(set, {"ld.shared", "st.shared"});
  DefineLoadsAndStores<Space::kLocal>(set, {"ld.local", "st.local"});
  DefineLoadsAndStores<Space::kParameter>(set, {"ld.param", ""});
  DefineAtomics<Space::kGeneric>(set, "{,.global}");
  DefineAtomics<Space::kShared>(set, ".shared");
  DefineAddressConversions<Space::kGeneric>(set, ".global");
  DefineAddressConversions<Space::kShared>(set, ".shared");
  DefineAddressConversions<Space::kLocal>(set, ".local");
  DefineAddressConversions<Space::kParameter>(set, ".param");
  DefineAsynchronousCopies(set);
}

}  // namespace ptx
