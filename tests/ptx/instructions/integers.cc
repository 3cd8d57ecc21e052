// Integer arithmetic, logic, moves, and conversions between integers.
#include <algorithm>
#include <limits>
#include <string>

#include "tests/ptx/instructions/lanewise.h"

namespace ptx {
namespace {

template <typename T>
constexpr uint32_t kBits = 8 * sizeof(T);

// Such as "s32".
template <typename T>
std::string TypeName() {
  return (std::is_signed_v<T> ? "s" : "u") + std::to_string(kBits<T>);
}

// Instructions for which the sign does not matter. T is unsigned, so that it wraps around.
template <typename T>
void DefineSignless(InstructionSet& set) {
  using Promoted = std::common_type_t<T, uint32_t>;
  const std::string bits = std::to_string(kBits<T>);
  set.Define("add.{s,u}" + bits, Lanewise([](T a, T b) -> T { return a + b; }));
  set.Define("sub.{s,u}" + bits, Lanewise([](T a, T b) -> T { return a - b; }));
  set.Define("neg.s" + bits, Lanewise([](T a) -> T { return -a; }));
  set.Define("mul.lo.{s,u}" + bits, Lanewise([](T a, T b) -> T { return Promoted{a} * b; }));
  set.Define("mad.lo.{s,u}" + bits,
             Lanewise([](T a, T b, T c) -> T { return Promoted{a} * b + c; }));
  set.Define("and.b" + bits, Lanewise([](T a, T b) -> T { return a & b; }));
  set.Define("or.b" + bits, Lanewise([](T a, T b) -> T { return a | b; }));
  set.Define("xor.b" + bits, Lanewise([](T a, T b) -> T { return a ^ b; }));
  set.Define("not.b" + bits, Lanewise([](T a) -> T { return ~a; }));
  set.Define("shl.b" + bits,
             Lanewise([](T a, uint32_t by) -> T { return by < kBits<T> ? a << by : 0; }));
  set.Define("shr.{b,u}" + bits,
             Lanewise([](T a, uint32_t by) -> T { return by < kBits<T> ? a >> by : 0; }));
  set.Define("shr.s" + bits, Lanewise([](std::make_signed_t<T> a, uint32_t by) -> T {
               return a >> std::min(by, kBits<T> - 1);
             }));
  set.Define("setp.eq.{b,s,u}" + bits, Lanewise([](T a, T b) { return a == b; }));
  set.Define("setp.ne.{b,s,u}" + bits, Lanewise([](T a, T b) { return a != b; }));
  // These two keep the bits of a float as they are.
  set.Define("mov.{b,s,u,f}" + bits, Lanewise([](T a) { return a; }));
  set.Define("selp.{b,s,u,f}" + bits, Lanewise([](T a, T b, bool first) { return first ? a : b; }));
}

// The manual leaves a division by zero undefined. Here it sets all bits.
template <typename T>
T Quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  const bool may_overflow = std::is_signed_v<T> && b == static_cast<T>(-1);
  return may_overflow ? -static_cast<std::make_unsigned_t<T>>(a) : a / b;
}

template <typename T>
T Remainder(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? 0 : a % b;
}

template <typename T>
void DefineOrdered(InstructionSet& set) {
  const std::string type = TypeName<T>();
  set.Define("min." + type, Lanewise([](T a, T b) { return a < b ? a : b; }));
  set.Define("max." + type, Lanewise([](T a, T b) { return a > b ? a : b; }));
  set.Define("div." + type, Lanewise([](T a, T b) { return Quotient(a, b); }));
  set.Define("rem." + type, Lanewise([](T a, T b) { return Remainder(a, b); }));
  set.Define("setp.lt." + type, Lanewise([](T a, T b) { return a < b; }));
  set.Define("setp.le." + type, Lanewise([](T a, T b) { return a <= b; }));
  set.Define("setp.gt." + type, Lanewise([](T a, T b) { return a > b; }));
  set.Define("setp.ge." + type, Lanewise([](T a, T b) { return a >= b; }));
}

// Wide has twice the bits of T.
template <typename T, typename Wide>
void DefineWideProducts(InstructionSet& set) {
  using Sum = std::make_unsigned_t<Wide>;
  const std::string type = TypeName<T>();
  set.Define("mul.wide." + type, Lanewise([](T a, T b) { return Wide{a} * b; }));
  set.Define("mul.hi." + type, Lanewise([](T a, T b) -> T { return Wide{a} * b >> kBits<T>; }));
  set.Define("mad.wide." + type, Lanewise([](T a, T b, Sum c) -> Sum { return Wide{a} * b + c; }));
}

template <typename From, typename To>
void DefineConversion(InstructionSet& set) {
  Definition conversion = Lanewise([](From a) { return static_cast<To>(a); });
  for (Parameter& parameter : conversion.parameters) parameter.may_be_wider = true;
  set.Define("cvt." + TypeName<To>() + "." + TypeName<From>(), conversion);
}

template <typename... From>
void DefineConversionsFrom(InstructionSet& set) {
  (DefineConversion<From, uint16_t>(set), ...);
  (DefineConversion<From, int16_t>(set), ...);
  (DefineConversion<From, uint32_t>(set), ...);
  (DefineConversion<From, int32_t>(set), ...);
  (DefineConversion<From, uint64_t>(set), ...);
  (DefineConversion<From, int64_t>(set), ...);
}

// `base`, with `length` bits from `start` on replaced by the low bits of `field`.
template <typename T>
T InsertField(T field, T base, uint32_t start, uint32_t length) {
  start &= 0xFF;
  length &= 0xFF;
  if (start >= kBits<T>) return base;
  const T mask = (length < kBits<T> ? (T{1} << length) - 1 : ~T{0}) << start;
  return (base & ~mask) | (field << start & mask);
}

uint32_t ExtractField(uint32_t bits, uint32_t start, uint32_t length) {
  return (start & 0xFF) < 32 ? InsertField<uint32_t>(bits >> (start & 0xFF), 0, 0, length) : 0;
}

// Bit 4a + 2b + c of `table` is the result for the bits a, b and c.
uint32_t LookUpBits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  const auto choose = [](uint32_t where, uint32_t if_set, uint32_t if_clear) {
    return if_clear ^ (where & (if_set ^ if_clear));
  };
  const auto by_c = [&](int row) {
    return choose(c, -(table >> (row + 1) & 1), -(table >> row & 1));
  };
  return choose(a, choose(b, by_c(6), by_c(4)), choose(b, by_c(2), by_c(0)));
}

// Each of the selector's four low nibbles picks a byte of high:low, or with 8 added, its sign.
uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t nibble = selector >> 4 * i;
    const auto byte_on_top = static_cast<int32_t>((nibble & 4 ? high : low) << (~nibble & 3) * 8);
    result |= static_cast<uint32_t>(nibble & 8 ? byte_on_top >> 31 : byte_on_top) >> 24 << 8 * i;
  }
  return result;
}

void DefineBitFields(InstructionSet& set) {
  using U32 = uint32_t;
  using U64 = uint64_t;
  set.Define("bfi.b32", Lanewise([](U32 field, U32 base, U32 start, U32 length) {
               return InsertField(field, base, start, length);
             }));
  set.Define("bfi.b64", Lanewise([](U64 field, U64 base, U32 start, U32 length) {
               return InsertField(field, base, start, length);
             }));
  set.Define("bfe.u32", Lanewise([](U32 bits, U32 start, U32 length) {
               return ExtractField(bits, start, length);
             }));
  set.Define("lop3.b32",
             Lanewise([](U32 a, U32 b, U32 c, U32 table) { return LookUpBits(a, b, c, table); }));
  set.Define("prmt.b32", Lanewise([](U32 low, U32 high, U32 selector) {
               return PermuteBytes(low, high, selector);
             }));
}

// The forms of mov that join two registers, or split one.
void DefinePacking(InstructionSet& set) {
  const auto join =
      Lanewise([](uint32_t low, uint32_t high) { return (low & 0xFFFF) | high << 16; });
  set.Define("mov.b32", {join.run, {Output(32), Input(16, 2)}});
  const auto split = [](Warp& warp, const Step& step) {
    const Slot whole = warp.At(step, 2);
    warp.At(step, 0) = whole;
    for (int lane = 0; lane < kLanes; ++lane) warp.At(step, 1)[lane] = whole[lane] >> 16;
  };
  set.Define("mov.b32", {split, {Output(16, 2), Input(32)}});
  // A 64-bit register is two slots already.
  const Step::Run copy = Lanewise([](uint64_t a) { return a; }).run;
  set.Define("mov.b64", {copy, {Output(64), Input(32, 2)}});
  set.Define("mov.b64", {copy, {Output(32, 2), Input(64)}});
}

void DefinePredicates(InstructionSet& set) {
  set.Define("mov.pred", Lanewise([](bool a) { return a; }));
  set.Define("not.pred", Lanewise([](bool a) { return !a; }));
  set.Define("and.pred", Lanewise([](bool a, bool b) { return a && b; }));
  set.Define("or.pred", Lanewise([](bool a, bool b) { return a || b; }));
  set.Define("xor.pred", Lanewise([](bool a, bool b) { return a != b; }));
}

}  // namespace

void DefineIntegerInstructions(InstructionSet& set) {
  DefineSignless<uint16_t>(set);
  DefineSignless<uint32_t>(set);
  DefineSignless<uint64_t>(set);
  DefineOrdered<int16_t>(set);
  DefineOrdered<uint16_t>(set);
  DefineOrdered<int32_t>(set);
  DefineOrdered<uint32_t>(set);
  DefineOrdered<int64_t>(set);
  DefineOrdered<uint64_t>(set);
  DefineWideProducts<int16_t, int32_t>(set);
  DefineWideProducts<uint16_t, uint32_t>(set);
  DefineWideProducts<int32_t, int64_t>(set);
  DefineWideProducts<uint32_t, uint64_t>(set);
  DefineConversionsFrom<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t, int64_t>(
      set);
  DefineBitFields(set);
  DefinePacking(set);
  DefinePredicates(set);
}

}  // namespace ptx
