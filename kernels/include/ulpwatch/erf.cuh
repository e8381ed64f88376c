// erf(x) = x R(x^2).
// Fast: one rational function up to where the result rounds to 1.
// Accurate: a table of erf(a) / a up to 6, where 1 - erf is 2^-55.4.
#pragma once
#include "pair.cuh"

namespace ulpwatch::detail {

struct Erf {
  template <class W> ULPWATCH_INLINE Estimate<W> fast(W x) {
    // 1 - erf(3) is 2^-15.5, and 1 - erf(4) is 2^-25.9: under half an ULP of float16 and float32.
    W a = size_up_to(x, W::precision == 24 ? 3.0f : 4.0f);
    return {with_sign_of(a * erf_fit(a * a), x)};
  }

  ULPWATCH_INLINE Scaled accurate(Pair x) {
    Pair a = size_up_to(x, 6.0);
    return lifted_product(negative(x.high) ? -a : a, look_up(erf_table, a));
  }
};

}  // namespace ulpwatch::detail
