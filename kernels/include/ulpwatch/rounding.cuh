// From a function's two paths to a correctly rounded result.
//
// The fast path runs in the format's working precision. If its result lies within a margin of a
// rounding midpoint, the input goes to the next precision: Single, then Double, then the accurate
// path. The margins are not proved bounds; `make certify` shows on every input that they suffice.
#pragma once
#include "formats.cuh"
#include "pair.cuh"

namespace ulpwatch::detail {

template <class T> struct Attempt {
  typename T::Bits bits;
  bool sure;
};

// Whether y is farther from a midpoint of T than `Margin`, a power of two, of its own last places.
template <class T, u32 Margin, class W> ULPWATCH_INLINE bool clear_of_midpoint(W y) {
  constexpr int spare = W::precision - T::precision;
  y = aligned<T>(y);
  if constexpr (spare < 32) {
    constexpr u32 half = 1u << (spare - 1);
    return ((y.bottom() + (Margin - half)) & (2 * half - 2 * Margin)) != 0;
  } else {
    constexpr u64 half = 1ull << (spare - 1);
    return ((u64(__double_as_longlong(y.v)) + (Margin - half)) & (2 * half - 2 * Margin)) != 0;
  }
}

// The fast paths are good to about 2^-39 in Double, or 2^14 last places: one float32 input in 8,192
// is in doubt. In Single they are good to a few last places: one float16 input in 1,024 is, and one
// bfloat16 input in 2,048.
constexpr u32 double_margin = 1 << 15;
template <class T>
constexpr u32 margin = T::precision == 24 ? double_margin : T::precision == 11 ? 4 : 16;

// A Double rounded to T once. Going by way of Single alone would round twice.
template <class T> ULPWATCH_INLINE typename T::Bits round_double(Double y) {
  if constexpr (T::precision >= 24) {
    return T::round(y);
  } else {
    int binade = ::min(::max(int(y.top() >> 20 & 0x7ff) - 1023, T::emin), 200);
    Double shifter = two_to(binade + 53 - T::precision);
    return T::round(narrowed(with_sign_of((abs(y) + shifter) - shifter, y)));
  }
}

template <class T> ULPWATCH_INLINE typename T::Bits round_scaled(Scaled y) {
  Double high = y.value.high, low = y.value.low;
  if constexpr (T::precision < 53) {
    // Round to odd: a last bit that is set stands for all that the low word holds.
    long long bits = __double_as_longlong(high.v);
    if (low.v != 0 && bits % 2 == 0) bits += negative(low) == negative(high) ? 1 : -1;
    return round_double<T>(Double(__longlong_as_double(bits)) * two_to(::max(y.exponent, -700)));
  } else {
    int first = y.exponent / 2, second = y.exponent - first;
    Double result = high * two_to(first) * two_to(second);
    // A subnormal result was rounded again. If the high word was a tie, the low word decides.
    Double lost = high - result * two_to(-second) * two_to(-first);
    bool tie = y.exponent < -100 && abs(lost).v == two_to(-1075 - y.exponent).v;
    if (tie && low.v != 0 && negative(low) == negative(lost)) {
      result = result + with_sign_of(Double(0x1p-1074), lost);
    }
    return T::round(result);
  }
}

template <class F, class T> struct OneInput {
  using Format = T;
  using Bits = typename T::Bits;
  static constexpr bool fused = false;

  ULPWATCH_INLINE Attempt<T> attempt(Bits x, Bits) {
    auto y = F::fast(T::widen(x));
    return {T::round(y.value), bool(y.covered & clear_of_midpoint<T, margin<T>>(y.value))};
  }

  static __device__ __noinline__ Bits careful(Bits bits, Bits) {
    Double x(T::widen(bits));
    if (x.v != x.v) return bits;
    if constexpr (T::precision < 24) {
      auto y = F::fast(x);
      bool sure = y.covered && clear_of_midpoint<T, double_margin>(y.value);
      if (sure) return round_double<T>(y.value);
    }
    return round_scaled<T>(F::accurate(Pair{x}));
  }
};

// F of the exact sum, within 1 ULP. Rounding the sum to the working precision costs a fiftieth of
// that at most, so only float64 needs the accurate path.
template <class F, class T> struct SumOfInputs {
  using Format = T;
  using Bits = typename T::Bits;
  static constexpr bool fused = true;

  ULPWATCH_INLINE Attempt<T> attempt(Bits x, Bits x2) {
    // Past the fast path's error; in bfloat16, enough to show in a subnormal Single.
    constexpr double lean = T::precision == 24 ? 0x1p-36 : T::precision == 8 ? 0x1p-14 : 0x1p-20;
    return {T::round(F::leaning(T::widen(x) + T::widen(x2), lean)), true};
  }

  static __device__ __noinline__ Bits careful(Bits x_bits, Bits x2_bits) {
    Double x(T::widen(x_bits)), x2(T::widen(x2_bits)), rough = x + x2;
    if (rough.v != rough.v) return round_double<T>(rough);
    // Halves keep the sum finite. That far out the function is linear.
    int halved = abs(rough).v > 0x1p+1000;
    x = x * two_to(-halved), x2 = x2 * two_to(-halved);
    Scaled y = F::accurate(abs(x).v > abs(x2).v ? ordered_sum(x, x2) : ordered_sum(x2, x));
    return round_scaled<T>({y.value, y.exponent + halved});
  }
};

// One element of either kind of operation. float64 has the careful path only.
template <class Op>
ULPWATCH_INLINE typename Op::Bits apply(typename Op::Bits x, typename Op::Bits x2 = 0) {
  if constexpr (Op::Format::precision < 53) {
    auto attempt = Op::attempt(x, x2);
    if (attempt.sure) return attempt.bits;
  }
  return Op::careful(x, x2);
}

}  // namespace ulpwatch::detail
