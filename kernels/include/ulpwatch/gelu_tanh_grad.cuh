// gelu_tanh'(-a) = E h / (1 + E)^2, with E = exp(-c1 a - c3 a^3), h = 1 + E - c1 a - 3 c3 a^3.
// h cancels at the root, a = 0.7525.
// Fast: h is its change since the root, a sum of two terms of one sign. Accurate: below 1 a table
// has the root taken out as a factor; above, h loses under two bits.
#pragma once
#include "gelu_tanh.cuh"

namespace ulpwatch::detail {

struct GeluTanhGrad {
  template <class W> ULPWATCH_INLINE Estimate<W> fast(W x) {
    W a = size_up_to(x, TanhGate::fast_end);  // the gradient is 2^-154 there
    W past_root = (a - W(gelu_tanh_root())) - W::low_of(gelu_tanh_root());
    // From here on E and h are in units of E at the root.
    W secant = horner(a, secant_0(), secant_1(), secant_2());
    Power<W> power = exp2_of_product(past_root, secant);
    W whole = power.scale(W(1.0f)), excess = power.f * power.slope;
    W lifted_e = fma(whole, excess, whole), lifted_change = fma(whole, excess, whole - W(0x1p+64f));
    W h = fma(lifted_change, W(unlift), past_root * horner(secant, chord_0(), chord_1()));
    W below = fma(lifted_e, W(unlift), W(gate_at_root_inverse()));
    return {reflected(quotient(lifted_e * h, below * below), negative(x), 1.0f)};
  }

  ULPWATCH_INLINE Scaled accurate(Pair x) {
    Pair a = size_up_to(x, TanhGate::accurate_end);
    return reflected(a.high.v < 1 ? near_tail(a) : far_tail(a), negative(x.high), 1.0);
  }

  ULPWATCH_INLINE Scaled near_tail(Pair a) {
    return {(a - pair(gelu_tanh_root())) * look_up(gelu_tanh_grad_table, a)};
  }

  ULPWATCH_INLINE Scaled far_tail(Pair a) {
    Scaled e = TanhGate::decay(a);
    Pair below = Pair{1.0} + plain(e);
    Pair h = below - a * (pair(gate_slope_1()) + a * a * pair(gate_slope_3()));
    return {e.value * h / (below * below), e.exponent};
  }
};

}  // namespace ulpwatch::detail
