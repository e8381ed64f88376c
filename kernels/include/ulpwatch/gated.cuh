// x G(x) for a gate with G(x) + G(-x) = 1, as max(x, 0) - a G(-a) with a = |x|. Nothing cancels
// in the negative tail, and nothing overflows for a large x.
#pragma once
#include "exp2.cuh"
#include "pair.cuh"

namespace ulpwatch::detail {

// A Gate gives G(-a), and the two a beyond which a G(-a) is 0 in float32 and in float64.
template <class Gate> struct Gated {
  template <class W> ULPWATCH_INLINE Estimate<W> fast(W x) {
    W a = size_up_to(x, Gate::fast_end);
    return {fma(-a * Gate::lifted_tail(a), W(unlift), positive_part(x))};
  }

  // With no rounding test to follow, ties must fall to their true side, or the least subnormal
  // would give 0 and the overflow onset an infinity. The function is just above x / 2 near zero,
  // so the tail shrinks by `lean`; far out it is just below x, so x shrinks by a last place.
  template <class W> ULPWATCH_INLINE W leaning(W x, double lean) {
    using Scalar = decltype(x.v);
    W a = size_up_to(x, Gate::fast_end);
    W base = positive_part(x) * W(Scalar(W::precision == 24 ? 1 - 0x1p-24 : 1 - 0x1p-53));
    return fma(-a * Gate::lifted_tail(a), W(Scalar(unlift * (1 - lean))), base);
  }

  ULPWATCH_INLINE Scaled accurate(Pair x) {
    if (abs(x.high).v < 0x1p-60) {
      // G = 1/2 + x / sqrt(2 pi) for both gates. The second term is what lifts an odd subnormal's
      // half off its tie, so it is kept from underflowing.
      Double lean = abs(x.high).v < 0x1p-200 ? with_sign_of(Double(0x1p-200), x.high) : x.high;
      return lifted_product(x, Pair{0.5, lean * Double(density_at_0())});
    }
    if (x.high.v > Gate::accurate_end) {
      // A hair below x. That decides a sum of two inputs that is a tie, as at the overflow onset.
      if (x.high.top() >= 0x7ff00000) return {{x.high}};
      return {ordered_sum(x.high, fma(abs(x.low), Double(-0x1p-52), x.low) - 0x1p-200)};
    }
    Pair a = size_up_to(x, Gate::accurate_end);
    Scaled gate = reflected(Gate::tail(a), negative(x.high), 1.0);
    return {gate.value * (negative(x.high) ? -a : a), gate.exponent};
  }
};

}  // namespace ulpwatch::detail
