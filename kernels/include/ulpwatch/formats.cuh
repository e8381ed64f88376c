// The six formats, as bits: how each widens to its working precision and rounds back from it.
#pragma once
#include "arithmetic.cuh"

namespace ulpwatch::detail {

// 2^k as a constant expression.
__host__ __device__ constexpr double power_of_two(int k) {
  double value = 1;
  for (; k > 0; --k) value *= 2;
  for (; k < 0; ++k) value /= 2;
  return value;
}

// Scaled so that the format's least normal is the working one, a value's working bits are the
// format's bits followed by the rounding bits, subnormals included.
template <class T, class W> ULPWATCH_INLINE W aligned(W y) {
  constexpr double scale = power_of_two(W::emin - T::emin);
  return scale == 1 ? y : y * W(decltype(y.v)(scale));
}

// A format with no conversion instruction on every GPU. `Last` is the code of its greatest
// magnitude, which is its infinity or, where it has none, its NaN.
template <class B, int Precision, int Emin, u32 Last, bool HasInfinity> struct Software {
  using Bits = B;
  using Work = Single;
  static constexpr int precision = Precision, emin = Emin;
  static constexpr int sign_shift = 32 - 8 * sizeof(B), shift = 24 - Precision;
  static constexpr u32 nan = 0x7fffffffu >> sign_shift;

  ULPWATCH_INLINE Single widen(Bits bits) {
    constexpr float scale = float(power_of_two(Emin + 126));
    u32 code = bits & nan;
    Single size = Single(__uint_as_float(code << shift)) * Single(scale);
    u32 special = HasInfinity && code == Last ? 0x7f800000 : 0x7fc00000;
    return size.with_top((code < Last ? size.top() : special) | (bits & ~nan) << sign_shift);
  }

  ULPWATCH_INLINE Bits round(Single y) {
    u32 size = aligned<Software>(y).top() & 0x7fffffff;
    u32 code = ::min((size + (1 << (shift - 1)) - 1 + (size >> shift & 1)) >> shift, Last);
    return (size > 0x7f800000 ? nan : code) | (y.top() & 0x80000000) >> sign_shift;
  }
};

using float8_e4m3fn = Software<unsigned char, 4, -6, 0x7f, false>;
using float8_e5m2 = Software<unsigned char, 3, -14, 0x7c, true>;

struct bfloat16 : Software<unsigned short, 8, -126, 0x7f80, true> {
  ULPWATCH_INLINE Single widen(Bits bits) { return __uint_as_float(u32(bits) << 16); }
#if __CUDA_ARCH__ >= 800
  ULPWATCH_INLINE Bits round(Single y) {
    Bits bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(y.v));
    return bits;
  }
#endif
};

struct float16 {
  using Bits = unsigned short;
  using Work = Single;
  static constexpr int precision = 11, emin = -14;

  ULPWATCH_INLINE Single widen(Bits bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
  ULPWATCH_INLINE Bits round(Single y) {
    Bits bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(y.v));
    return bits;
  }
};

struct float32 {
  using Bits = u32;
  using Work = Double;
  static constexpr int precision = 24, emin = -126;

  ULPWATCH_INLINE Double widen(Bits bits) { return Double(Single(__uint_as_float(bits))); }
  ULPWATCH_INLINE Bits round(Double y) { return narrowed(y).top(); }
};

struct float64 {
  using Bits = u64;
  using Work = Double;
  static constexpr int precision = 53, emin = -1022;

  ULPWATCH_INLINE Double widen(Bits bits) { return __longlong_as_double(bits); }
  ULPWATCH_INLINE Bits round(Double y) { return __double_as_longlong(y.v); }
};

}  // namespace ulpwatch::detail
