// IEEE arithmetic that no compiler flag can change: nothing here is contracted into a multiply-add,
// flushed to zero or approximated, so the results hold under --use_fast_math too.
#pragma once

#define ULPWATCH_INLINE static __device__ __forceinline__
#define ULPWATCH_MEMBER __device__ __forceinline__

namespace ulpwatch::detail {

using u32 = unsigned int;
using u64 = unsigned long long;

// A real constant, as two words of each precision.
struct Constant {
  double high, low;
  float single_high, single_low;
};

// The working precision of the 8- and 16-bit formats. PTX is spelt out because -ftz=true rewrites
// every float operation that the compiler can see.
struct Single {
  float v;
  static constexpr int precision = 24, emin = -126;
  ULPWATCH_MEMBER Single(float value) : v(value) {}
  ULPWATCH_MEMBER Single(Constant c) : v(c.single_high) {}
  ULPWATCH_INLINE Single low_of(Constant c) { return c.single_low; }
  // The word with the sign and the exponent, and the word with the last bit.
  ULPWATCH_MEMBER u32 top() const { return __float_as_uint(v); }
  ULPWATCH_MEMBER u32 bottom() const { return top(); }
  ULPWATCH_MEMBER Single with_top(u32 word) const { return __uint_as_float(word); }
  static constexpr int exponent_shift = 23;
};

// The working precision of float32, and the word of the accurate paths.
struct Double {
  double v;
  static constexpr int precision = 53, emin = -1022;
  ULPWATCH_MEMBER Double(double value) : v(value) {}
  ULPWATCH_MEMBER Double(Constant c) : v(c.high) {}
  ULPWATCH_MEMBER explicit Double(Single x) { asm("cvt.f64.f32 %0, %1;" : "=d"(v) : "f"(x.v)); }
  ULPWATCH_INLINE Double low_of(Constant c) { return c.low; }
  ULPWATCH_MEMBER u32 top() const { return __double2hiint(v); }
  ULPWATCH_MEMBER u32 bottom() const { return __double2loint(v); }
  ULPWATCH_MEMBER Double with_top(u32 word) const { return __hiloint2double(word, bottom()); }
  static constexpr int exponent_shift = 20;
};

#define ULPWATCH_BINARY(name, instruction)                              \
  ULPWATCH_INLINE Single name(Single a, Single b) {                     \
    asm(instruction ".f32 %0, %0, %1;" : "+f"(a.v) : "f"(b.v));         \
    return a;                                                           \
  }                                                                     \
  ULPWATCH_INLINE Double name(Double a, Double b) {                     \
    asm(instruction ".f64 %0, %0, %1;" : "+d"(a.v) : "d"(b.v));         \
    return a;                                                           \
  }
ULPWATCH_BINARY(operator+, "add.rn")
ULPWATCH_BINARY(operator-, "sub.rn")
ULPWATCH_BINARY(operator*, "mul.rn")
#undef ULPWATCH_BINARY

ULPWATCH_INLINE Single fma(Single a, Single b, Single c) {
  asm("fma.rn.f32 %0, %0, %1, %2;" : "+f"(a.v) : "f"(b.v), "f"(c.v));
  return a;
}
ULPWATCH_INLINE Single operator-(Single a) {
  asm("neg.f32 %0, %0;" : "+f"(a.v));
  return a;
}
ULPWATCH_INLINE Single abs(Single a) {
  asm("abs.f32 %0, %0;" : "+f"(a.v));
  return a;
}
ULPWATCH_INLINE Single narrowed(Double a) {
  float result;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(a.v));
  return result;
}
ULPWATCH_INLINE Double fma(Double a, Double b, Double c) { return __fma_rn(a.v, b.v, c.v); }
ULPWATCH_INLINE Double operator-(Double a) { return -a.v; }
ULPWATCH_INLINE Double abs(Double a) { return ::fabs(a.v); }

template <class W> ULPWATCH_INLINE bool negative(W x) { return int(x.top()) < 0; }

template <class W> ULPWATCH_INLINE W with_sign_of(W size, W x) {
  return size.with_top((size.top() & 0x7fffffff) | (x.top() & 0x80000000));
}

// min(|x|, limit); a NaN stays one.
ULPWATCH_INLINE Double size_up_to(Double x, float limit) {
  return abs(x).v > limit ? Double(limit) : abs(x);
}
ULPWATCH_INLINE Single size_up_to(Single x, float limit) {
  Single size = abs(x);
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(size.v) : "f"(limit));
  return size;
#else
  return size.top() > Single(limit).top() && size.top() <= 0x7f800000 ? Single(limit) : size;
#endif
}

// x if its sign is plus, else -0.
ULPWATCH_INLINE Single positive_part(Single x) { return x.with_top(::min(x.top(), 0x80000000u)); }
ULPWATCH_INLINE Double positive_part(Double x) { return negative(x) ? Double(-0.0) : x; }

// 2^k, for k in the normal range.
ULPWATCH_INLINE Double two_to(int k) { return __hiloint2double((k + 1023) << 20, 0); }

// Coefficients go from the constant term up.
template <class W, class C> ULPWATCH_INLINE W horner(W, C last) { return W(last); }
template <class W, class C, class... Cs> ULPWATCH_INLINE W horner(W t, C first, Cs... rest) {
  return fma(horner(t, rest...), t, W(first));
}

// n / d for a normal d > 0, without the branch and the call of a correctly rounded division.
// Mirroring the bits of d gives 1 / d within 0.051; the first step cubes that error, and the
// second squares it (2^-25.8) or raises it to the fourth power (2^-51).
template <class W> ULPWATCH_INLINE W quotient(W n, W d) {
  constexpr bool single = W::precision == 24;
  W r = W(0.0f).with_top((single ? 0x7ef311c7u : 0x7fde6239u) - d.top());
  W e = fma(-d, r, W(1.0f));
  r = fma(r, fma(e, e, e), r);
  e = fma(-d, r, W(1.0f));
  if constexpr (!single) e = fma(e, fma(e, e, e), e);
  n = n * r;
  return fma(n, e, n);
}

// A fast path's result. Where it is not `covered`, the value means nothing.
template <class W> struct Estimate {
  W value;
  bool covered = true;
};

}  // namespace ulpwatch::detail
