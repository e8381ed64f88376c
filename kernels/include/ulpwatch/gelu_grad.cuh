// gelu'(-a) = exp(-a^2 / 2) (a - root) R(a), and gelu'(a) = 1 - gelu'(-a). Taking the root out as a
// factor keeps the relative error small right up to it.
// Fast: R is one rational function. Accurate: R comes from a table.
#pragma once
#include "exp2.cuh"
#include "pair.cuh"

namespace ulpwatch::detail {

struct GeluGrad {
  template <class W> ULPWATCH_INLINE Estimate<W> fast(W x) {
    W a = size_up_to(x, 14.75f);  // the gradient is 2^-154 there
    W past_root = (a - W(gelu_root())) - W::low_of(gelu_root());
    W tail = lifted_bell(a, half_log2_e()) * (past_root * gelu_grad_fit(a));
    return {reflected(tail, negative(x), 1.0f)};
  }

  ULPWATCH_INLINE Scaled accurate(Pair x) {
    Pair a = size_up_to(x, 40.0);  // 2^-1150
    Pair rest = (a - pair(gelu_root())) * look_up(gelu_grad_table, a);
    return reflected(times_bell(rest, a, half_log2_e()), negative(x.high), 1.0);
  }
};

}  // namespace ulpwatch::detail
