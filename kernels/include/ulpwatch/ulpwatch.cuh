// ulpwatch's functions for your own device code (C++17):
//
//   #include <cuda_fp16.h>   // before this header, for the __half overloads; likewise cuda_bf16.h
//   #include <ulpwatch/ulpwatch.cuh>
//   y[i] = ulpwatch::gelu(x[i]);
//
// float, __half and __nv_bfloat16 results of one input are correctly rounded. double results, and
// those of add_gelu and add_gelu_tanh, are within 1 ULP.
#pragma once
#include "elementwise.cuh"
#include "erf.cuh"
#include "erfc.cuh"
#include "erfinv.cuh"
#include "gelu.cuh"
#include "gelu_grad.cuh"
#include "gelu_tanh.cuh"
#include "gelu_tanh_grad.cuh"

namespace ulpwatch {
namespace detail {

template <class Scalar> struct FormatOf;
template <> struct FormatOf<float> { using Type = float32; };
template <> struct FormatOf<double> { using Type = float64; };
#ifdef __CUDA_FP16_TYPES_EXIST__
template <> struct FormatOf<__half> { using Type = float16; };
#endif
#ifdef __CUDA_BF16_TYPES_EXIST__
template <> struct FormatOf<__nv_bfloat16> { using Type = bfloat16; };
#endif

template <class To, class From> ULPWATCH_INLINE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class Op, class Scalar, class... More> ULPWATCH_INLINE Scalar call(Scalar x, More... x2) {
  using Bits = typename Op::Bits;
  return same_bits<Scalar>(apply<Op>(same_bits<Bits>(x), same_bits<Bits>(x2)...));
}

}  // namespace detail

// Each function is an operation on a format, in `ops`, and a function on scalars.
#define ULPWATCH_FUNCTION(name, Kind, F, parameters, ...)                           \
  namespace ops { template <class T> using name = detail::Kind<detail::F, T>; }     \
  template <class S> ULPWATCH_INLINE S name parameters {                            \
    return detail::call<ops::name<typename detail::FormatOf<S>::Type>>(__VA_ARGS__); \
  }
ULPWATCH_FUNCTION(erf, OneInput, Erf, (S x), x)
ULPWATCH_FUNCTION(erfc, OneInput, Erfc, (S x), x)
ULPWATCH_FUNCTION(erfinv, OneInput, Erfinv, (S x), x)
ULPWATCH_FUNCTION(gelu, OneInput, Gelu, (S x), x)
ULPWATCH_FUNCTION(gelu_tanh, OneInput, GeluTanh, (S x), x)
ULPWATCH_FUNCTION(gelu_grad, OneInput, GeluGrad, (S x), x)
ULPWATCH_FUNCTION(gelu_tanh_grad, OneInput, GeluTanhGrad, (S x), x)
ULPWATCH_FUNCTION(add_gelu, SumOfInputs, Gelu, (S x, S x2), x, x2)
ULPWATCH_FUNCTION(add_gelu_tanh, SumOfInputs, GeluTanh, (S x, S x2), x, x2)
#undef ULPWATCH_FUNCTION

}  // namespace ulpwatch
