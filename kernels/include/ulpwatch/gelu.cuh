// gelu(x) = x Phi(x), with Phi(-a) = exp(-a^2 / 2) R(a).
// Fast: R is one rational function. Accurate: R comes from erfc's table.
#pragma once
#include "gated.cuh"

namespace ulpwatch::detail {

struct NormalGate {
  static constexpr float fast_end = 14.75f, accurate_end = 40.0f;  // gelu is 2^-158 and 2^-1155

  template <class W> ULPWATCH_INLINE W lifted_tail(W a) {
    return lifted_bell(a, half_log2_e()) * gelu_fit(a);
  }

  ULPWATCH_INLINE Scaled tail(Pair a) {
    Pair scaled_erfc = look_up(erfc_table, a * pair(sqrt_half()));
    return times_bell(times_power_of_two(scaled_erfc, 0.5), a, half_log2_e());
  }
};

using Gelu = Gated<NormalGate>;

}  // namespace ulpwatch::detail
