// erfc(a) = exp(-a^2) R(a) for a >= 0, and erfc(-a) = 2 - erfc(a).
// Fast: R is one rational function. Accurate: R comes from a table.
#pragma once
#include "exp2.cuh"
#include "pair.cuh"

namespace ulpwatch::detail {

struct Erfc {
  template <class W> ULPWATCH_INLINE Estimate<W> fast(W x) {
    W a = size_up_to(x, 10.25f);  // erfc is 2^-155 there, which is 0 in float32
    return {reflected(lifted_bell(a, log2_e()) * erfc_fit(a), !negative(x), 2.0f)};
  }

  ULPWATCH_INLINE Scaled accurate(Pair x) {
    Pair a = size_up_to(x, 28.0);  // 2^-1136
    return reflected(times_bell(look_up(erfc_table, a), a, log2_e()), !negative(x.high), 2.0);
  }
};

}  // namespace ulpwatch::detail
