// Double-double arithmetic and table look-up, for float64 and for the inputs that a fast path
// cannot round. Each operation is good to about 2^-100; the tables, to 2^-61 with their evaluation.
#pragma once
#include "arithmetic.cuh"
#include "coefficients.cuh"
#include "tables.cuh"

namespace ulpwatch::detail {

struct Pair {
  Double high, low = 0.0;
};

// value 2^exponent, so that a result can pass through the subnormal range and be rounded once.
struct Scaled {
  Pair value;
  int exponent = 0;
};

ULPWATCH_INLINE Pair pair(Constant c) { return {c.high, c.low}; }
ULPWATCH_INLINE Pair operator-(Pair a) { return {-a.high, -a.low}; }
ULPWATCH_INLINE Pair times_power_of_two(Pair a, Double power) {
  return {a.high * power, a.low * power};
}

// Exact where |big| >= |small|.
ULPWATCH_INLINE Pair ordered_sum(Double big, Double small) {
  Double total = big + small;
  return {total, small - (total - big)};
}

ULPWATCH_INLINE Pair operator+(Pair a, Pair b) {
  Double total = a.high + b.high, part = total - a.high;
  Double lost = (a.high - (total - part)) + (b.high - part);
  return ordered_sum(total, lost + (a.low + b.low));
}

ULPWATCH_INLINE Pair operator-(Pair a, Pair b) { return a + -b; }

ULPWATCH_INLINE Pair operator*(Pair a, Pair b) {
  Double product = a.high * b.high;
  Double lost = fma(a.high, b.high, -product);
  return ordered_sum(product, fma(a.high, b.low, fma(a.low, b.high, lost)));
}

ULPWATCH_INLINE Pair operator/(Pair a, Pair b) {
  Double inverse = quotient(Double(1.0), b.high), first = a.high * inverse;
  return ordered_sum(first, (a - b * Pair{first}).high * inverse);
}

ULPWATCH_INLINE Pair size_up_to(Pair x, double limit) {
  return abs(x.high).v > limit ? Pair{limit} : negative(x.high) ? -x : x;
}

// As a plain pair, for adding to a number near 1; what is below 2^-300 stays about that small.
ULPWATCH_INLINE Pair plain(Scaled a) {
  return times_power_of_two(a.value, two_to(::max(a.exponent, -300)));
}

// x times a factor near 1. A tiny x is lifted first, or the low word would underflow.
ULPWATCH_INLINE Scaled lifted_product(Pair x, Pair factor) {
  if (x.high.v == 0) return {{x.high}};
  return {times_power_of_two(x, 0x1p+400) * factor, -400};
}

// A table's polynomial at t >= 0. A row has the coefficients, then low words for the first three.
template <int Rows, int Width>
ULPWATCH_INLINE Pair look_up(const double (&table)[Rows][Width], Pair t) {
  constexpr int terms = Width - 3, first_key = 0x3ff00000 >> 17;
  int index = ::min(::max(int((t.high + 1.0).top() >> 17) - first_key, 0), Rows - 1);
  const double* row = table[index];
  Double middle = Double(__hiloint2double((index + first_key) << 17 | 1 << 16, 0)) - 1.0;
  t = t - Pair{middle};
  Double rest = row[terms - 1];
#pragma unroll
  for (int k = terms - 2; k >= 3; --k) rest = fma(rest, t.high, Double(row[k]));
  Pair sum = {rest};
#pragma unroll
  for (int k = 2; k >= 0; --k) sum = Pair{row[k], row[terms + k]} + sum * t;
  return sum;
}

ULPWATCH_INLINE Scaled exp2(Pair z) {
  Double whole = (z.high - 0.5) + 0x1.8p+52;  // floor(z), left in the low word
  return {look_up(exp2_table, z - Pair{whole - 0x1.8p+52}), int(whole.bottom())};
}

// value exp(-a^2 factor), where `factor` is given times log2(e).
ULPWATCH_INLINE Scaled times_bell(Pair value, Pair a, Constant factor) {
  Scaled bell = exp2(-(a * a * pair(factor)));
  return {bell.value * value, bell.exponent};
}

// A function with f(x) + f(-x) = total, from its small side.
ULPWATCH_INLINE Scaled reflected(Scaled tail, bool small_side, double total) {
  return small_side ? tail : Scaled{Pair{total} - plain(tail)};
}

}  // namespace ulpwatch::detail
