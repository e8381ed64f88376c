// The fast paths' exponential, 2^z = 2^k (1 + f P(f)) with |f| <= 1/2.
// Results are lifted by 2^64, so that a Single stays normal until its last multiplication.
#pragma once
#include "arithmetic.cuh"
#include "coefficients.cuh"

namespace ulpwatch::detail {

constexpr float unlift = 0x1p-64f;

template <class W> struct Power {
  W f, slope;  // 2^f - 1 = f slope, with a small relative error even near f = 0
  u32 lifted;  // k + 64, in the place of the exponent

  ULPWATCH_MEMBER W scale(W x) const { return x.with_top(x.top() + lifted); }
  ULPWATCH_MEMBER W value() const { return scale(fma(f, slope, W(1.0f))); }
};

// 2^(u v + correction), with the product not rounded. Needs -190 < u v < 60.
template <class W, class... Correction>
ULPWATCH_INLINE Power<W> exp2_of_product(W u, W v, Correction... correction) {
  // Adding this leaves k + 64 in the last bits.
  W shifter = W::precision == 24 ? W(0x1.8p+23f + 64) : W(0x1.8p+52 + 64);
  W whole = fma(u, v, shifter);
  W f = fma(u, v, shifter - whole);
  ((f = fma(u, correction, f)), ...);
  return {f, exp2_fit(f), whole.bottom() << W::exponent_shift};
}

// exp(-a^2 factor) 2^64, where `factor` is given times log2(e). For one input a^2 is exact, which
// matters: the tail magnifies an error in it by a^2. A Single needs the factor's low word as well.
template <class W> ULPWATCH_INLINE W lifted_bell(W a, Constant factor) {
  return W::precision == 24 ? exp2_of_product(-(a * a), W(factor), W::low_of(factor)).value()
                            : exp2_of_product(-(a * a), W(factor)).value();
}

// A function with f(x) + f(-x) = total, from the lifted value on its small side.
template <class W> ULPWATCH_INLINE W reflected(W lifted_tail, bool small_side, float total) {
  W tail = lifted_tail * W(unlift);
  return small_side ? tail : W(total) - tail;
}

}  // namespace ulpwatch::detail
