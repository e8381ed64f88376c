// What nvcc gives every file, and NVRTC does not: the device side of the usual headers.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LOG10E 0.434294481903251827651
#define M_LN2 0.693147180559945309417
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.785398163397448309616
#define M_1_PI 0.318309886183790671538
#define M_2_PI 0.636619772367581343076
#define M_2_SQRTPI 1.1283791670955125739
#define M_SQRT2 1.4142135623730950488
#define M_SQRT1_2 0.707106781186547524401

#define INFINITY __int_as_float(0x7f800000)
#define HUGE_VALF INFINITY
#define HUGE_VAL double(INFINITY)
#define NAN __int_as_float(0x7fffffff)
#define FLT_MAX 0x1.fffffep+127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp+1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#define INT_MAX 0x7fffffff

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t, intptr_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t, ushort;
typedef unsigned int uint32_t, uint;
typedef unsigned long long uint64_t, uintptr_t;

// The standard library computes in double where an argument is an integer.
#define ULPWATCH_MATH(name) \
  static __device__ __forceinline__ double name(int x) { return name(double(x)); }
ULPWATCH_MATH(sqrt) ULPWATCH_MATH(exp) ULPWATCH_MATH(log) ULPWATCH_MATH(log2) ULPWATCH_MATH(atan)
ULPWATCH_MATH(acos)
#undef ULPWATCH_MATH

namespace std {
#define ULPWATCH_MATH(name) using ::name, ::name##f;
ULPWATCH_MATH(fabs) ULPWATCH_MATH(fmax) ULPWATCH_MATH(fmin) ULPWATCH_MATH(fma) ULPWATCH_MATH(fmod)
ULPWATCH_MATH(fdim) ULPWATCH_MATH(sqrt) ULPWATCH_MATH(cbrt) ULPWATCH_MATH(hypot) ULPWATCH_MATH(pow)
ULPWATCH_MATH(exp) ULPWATCH_MATH(exp2) ULPWATCH_MATH(expm1) ULPWATCH_MATH(log) ULPWATCH_MATH(log2)
ULPWATCH_MATH(log10) ULPWATCH_MATH(log1p) ULPWATCH_MATH(sin) ULPWATCH_MATH(cos) ULPWATCH_MATH(tan)
ULPWATCH_MATH(asin) ULPWATCH_MATH(acos) ULPWATCH_MATH(atan) ULPWATCH_MATH(atan2) ULPWATCH_MATH(sinh)
ULPWATCH_MATH(cosh) ULPWATCH_MATH(tanh) ULPWATCH_MATH(asinh) ULPWATCH_MATH(acosh)
ULPWATCH_MATH(atanh) ULPWATCH_MATH(erf) ULPWATCH_MATH(erfc) ULPWATCH_MATH(lgamma)
ULPWATCH_MATH(tgamma) ULPWATCH_MATH(floor) ULPWATCH_MATH(ceil) ULPWATCH_MATH(trunc)
ULPWATCH_MATH(round) ULPWATCH_MATH(rint) ULPWATCH_MATH(nearbyint) ULPWATCH_MATH(copysign)
ULPWATCH_MATH(ldexp) ULPWATCH_MATH(scalbn) ULPWATCH_MATH(frexp) ULPWATCH_MATH(nextafter)
#undef ULPWATCH_MATH
using ::abs, ::isnan, ::isinf, ::isfinite, ::signbit, ::memcpy, ::size_t, ::ptrdiff_t, ::uintptr_t;
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;

template <class V> __device__ constexpr const V& min(const V& a, const V& b) { return b < a ? b : a; }
template <class V> __device__ constexpr const V& max(const V& a, const V& b) { return a < b ? b : a; }
template <class V> __device__ constexpr const V& clamp(const V& v, const V& low, const V& high) {
  return v < low ? low : high < v ? high : v;
}
}  // namespace std
