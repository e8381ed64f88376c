// erfinv(x) = x P(log2(1 - x^2)). P is smooth, so the logarithm needs only absolute accuracy.
// Fast: one polynomial, which covers every 16-bit input inside the domain, and |x| < 0.99987.
// Accurate: tables of the logarithm and of P, up to the last float64 below 1.
#pragma once
#include "pair.cuh"

namespace ulpwatch::detail {

struct Erfinv {
  template <class W> ULPWATCH_INLINE Estimate<W> fast(W x) {
    constexpr bool single = W::precision == 24;
    W u = fma(-x, x, W(1.0f));
    // u = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    int k = int(u.top() - (single ? 0x3f3504f3u : 0x3fe6a09eu)) >> W::exponent_shift;
    W f = u.with_top(u.top() - (u32(k) << W::exponent_shift)) - W(1.0f);
    W t = fma(f, log2_fit(f), W(decltype(u.v)(k + 5)));
    return {x * erfinv_fit(t), int(u.top()) >= int(W(single ? 0x1.ffp-11f : 0x1p-12f).top())};
  }

  ULPWATCH_INLINE Scaled accurate(Pair x) {
    Double a = abs(x.high);
    if (a.v >= 1) {
      Double infinity = __hiloint2double(0x7ff00000, 0);
      return {{a.v == 1 ? with_sign_of(infinity, x.high) : infinity.with_top(0x7ff80000)}};
    }
    Pair u = ordered_sum(1.0, -a) * ordered_sum(1.0, a);
    int k = int(u.high.top() >> 20) - 1023;
    Pair log2_plus_1 = look_up(log2_table, times_power_of_two(u, two_to(-k)) - Pair{1.0});
    return lifted_product(x, look_up(erfinv_table, Pair{double(1 - k)} - log2_plus_1));
  }
};

}  // namespace ulpwatch::detail
