// The tanh form of GELU. Its gate at -a is E / (1 + E), with E = exp(-c1 a - c3 a^3) <= 1.
#pragma once
#include "gated.cuh"

namespace ulpwatch::detail {

struct TanhGate {
  static constexpr float fast_end = 11.0f, accurate_end = 23.0f;  // E is 2^-162 and 2^-1305

  template <class W> ULPWATCH_INLINE W lifted_tail(W a) {
    W e = exp2_of_product(-a, fma(a * a, W(gate_3()), W(gate_1()))).value();
    return quotient(e, fma(e, W(unlift), W(1.0f)));
  }

  ULPWATCH_INLINE Scaled decay(Pair a) {
    return exp2(-(a * (pair(gate_1()) + a * a * pair(gate_3()))));
  }

  ULPWATCH_INLINE Scaled tail(Pair a) {
    Scaled e = decay(a);
    return {e.value / (Pair{1.0} + plain(e)), e.exponent};
  }
};

using GeluTanh = Gated<TanhGate>;

}  // namespace ulpwatch::detail
