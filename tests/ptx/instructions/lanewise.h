// Makes an instruction of a function of one lane's values, whose types give the operands:
//
//     set.Define("add.f32", Lanewise([](float a, float b) { return a + b; }));
//
// The function also meets the undefined values of lanes that are not active, so it must not trap.
#ifndef NYBBLE_TESTS_PTX_INSTRUCTIONS_LANEWISE_H_
#define NYBBLE_TESTS_PTX_INSTRUCTIONS_LANEWISE_H_

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tests/ptx/instructions/instruction_set.h"
#include "tests/ptx/warp.h"

namespace ptx {

template <typename T>
inline constexpr int kSlotsOf = sizeof(T) == 8 ? 2 : 1;

template <typename T>
Parameter ParameterOf(Parameter::Role role) {
  return {.role = role,
          .bits = std::is_same_v<T, bool> ? 1 : 8 * static_cast<int>(sizeof(T)),
          .is_float = std::is_floating_point_v<T>,
          .is_signed = std::is_integral_v<T> && std::is_signed_v<T>};
}

// An operand of type T, whose slots begin at a step's `index`.
template <typename T>
class LaneValues {
 public:
  LaneValues(const Warp& warp, const Step& step, int index)
      : low_(warp.At(step, index).data()), high_(warp.At(step, index + kSlotsOf<T> - 1).data()) {}

  T Get(int lane) const {
    if constexpr (sizeof(T) == 8) {
      return std::bit_cast<T>(uint64_t{high_[lane]} << 32 | low_[lane]);
    } else if constexpr (sizeof(T) == 4) {
      return std::bit_cast<T>(low_[lane]);
    } else {
      return static_cast<T>(low_[lane]);
    }
  }

  void Set(int lane, T value) const {
    if constexpr (sizeof(T) == 8) {
      low_[lane] = std::bit_cast<uint64_t>(value);
      high_[lane] = std::bit_cast<uint64_t>(value) >> 32;
    } else if constexpr (std::is_same_v<T, float>) {
      // A GPU's arithmetic makes only this NaN, whereas an x86's has its sign set.
      constexpr uint32_t kCanonicalNan = 0x7FFFFFFF;
      low_[lane] = std::isnan(value) ? kCanonicalNan : std::bit_cast<uint32_t>(value);
    } else {
      low_[lane] = static_cast<uint32_t>(value);
    }
  }

 private:
  uint32_t* low_;
  uint32_t* high_;
};

template <typename Function, typename Call = decltype(&Function::operator())>
struct LanewiseFunction;

template <typename Function, typename Result, typename... Inputs>
struct LanewiseFunction<Function, Result (Function::*)(Inputs...) const> {
  static Definition Define() {
    return {Run,
            {ParameterOf<Result>(Parameter::Role::kOutput),
             ParameterOf<Inputs>(Parameter::Role::kInput)...}};
  }

  static void Run(Warp& warp, const Step& step) {
    int index = kSlotsOf<Result>;
    // Braces evaluate from left to right.
    const Operands operands{
        LaneValues<Inputs>(warp, step, std::exchange(index, index + kSlotsOf<Inputs>))...};
    Apply(LaneValues<Result>(warp, step, 0), operands, std::index_sequence_for<Inputs...>());
  }

 private:
  using Operands = std::tuple<LaneValues<Inputs>...>;

  template <size_t... kIndex>
  static void Apply(LaneValues<Result> output, Operands inputs, std::index_sequence<kIndex...>) {
    // The output may be one of the inputs, but no lane touches another's values.
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) {
      output.Set(lane, Function()(std::get<kIndex>(inputs).Get(lane)...));
    }
  }
};

template <typename Function>
Definition Lanewise(Function /*function*/) {
  return LanewiseFunction<Function>::Define();
}

}  // namespace ptx

#endif  // NYBBLE_TESTS_PTX_INSTRUCTIONS_LANEWISE_H_
