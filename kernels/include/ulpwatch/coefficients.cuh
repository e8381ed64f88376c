// Written by kernels/generate.py (`make coefficients`). Do not edit.
#pragma once
#include "arithmetic.cuh"

namespace ulpwatch::detail {

// log2(e)
ULPWATCH_INLINE Constant log2_e() {
  return {0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56, 0x1.715476p+0f, 0x1.4ae0c0p-26f};
}

// log2(e) / 2
ULPWATCH_INLINE Constant half_log2_e() {
  return {0x1.71547652b82fep-1, 0x1.777d0ffda0d24p-57, 0x1.715476p-1f, 0x1.4ae0c0p-27f};
}

// 1 / sqrt(2)
ULPWATCH_INLINE Constant sqrt_half() {
  return {0x1.6a09e667f3bcdp-1, -0x1.bdd3413b26456p-55, 0x1.6a09e6p-1f, 0x1.9fcef4p-27f};
}

// 1 / sqrt(2 pi)
ULPWATCH_INLINE Constant density_at_0() {
  return {0x1.9884533d43651p-2, -0x1.cbc0d30ebfd15p-56, 0x1.988454p-2f, -0x1.857936p-27f};
}

// gelu'(-t) = 0
ULPWATCH_INLINE Constant gelu_root() {
  return {0x1.80ead197f00b4p-1, -0x1.13e74c58cada8p-56, 0x1.80ead2p-1f, -0x1.a03fd4p-27f};
}

// gelu_tanh'(-t) = 0
ULPWATCH_INLINE Constant gelu_tanh_root() {
  return {0x1.81429f9e97e4dp-1, -0x1.4f523ed77dbdcp-55, 0x1.8142a0p-1f, -0x1.85a06cp-27f};
}

// c1 log2(e), where the tanh form is x / (1 + exp(-c1 x - c3 x^3))
ULPWATCH_INLINE Constant gate_1() {
  return {0x1.26aec21bce759p+1, 0x1.2ed2859b4314fp-53, 0x1.26aec2p+1f, 0x1.bce75ap-27f};
}

// c3 log2(e)
ULPWATCH_INLINE Constant gate_3() {
  return {0x1.a5a7cf7572a98p-4, -0x1.b91c940e4cfcfp-58, 0x1.a5a7d0p-4f, -0x1.151aaep-29f};
}

// c1
ULPWATCH_INLINE Constant gate_slope_1() {
  return {0x1.9884533d43651p+0, -0x1.cbc0d30ebfd15p-54, 0x1.988454p+0f, -0x1.857936p-25f};
}

// 3 c3
ULPWATCH_INLINE Constant gate_slope_3() {
  return {0x1.b6676bf7450f0p-3, 0x1.bba7351828aabp-57, 0x1.b6676cp-3f, -0x1.175e20p-32f};
}

// log2(E / E0) / (t - r), with E0 = E at the root r: constant term
ULPWATCH_INLINE Constant secant_0() {
  return {-0x1.2e24aed4a17a9p+1, 0x1.121914c4c93e3p-53, -0x1.2e24aep+1f, -0x1.a942f6p-24f};
}

// its term in t
ULPWATCH_INLINE Constant secant_1() {
  return {-0x1.3d478d95c7a9ap-4, 0x1.ae2472b30b412p-61, -0x1.3d478ep-4f, 0x1.a8e15ap-30f};
}

// its term in t^2
ULPWATCH_INLINE Constant secant_2() {
  return {-0x1.a5a7cf7572a98p-4, 0x1.b91c940e4cfcfp-58, -0x1.a5a7d0p-4f, 0x1.151aaep-29f};
}

// -(g(t) - g(r)) / (t - r) / E0, with g = c1 t + 3 c3 t^3: constant term
ULPWATCH_INLINE Constant chord_0() {
  return {0x1.5dcfaf7665faep+3, -0x1.d42b0027bfefdp-51, 0x1.5dcfb0p+3f, -0x1.13340ap-22f};
}

// its term in the secant above
ULPWATCH_INLINE Constant chord_1() {
  return {0x1.c7d68267868f6p+2, -0x1.d150f42868af7p-52, 0x1.c7d682p+2f, 0x1.9e1a3ep-24f};
}

// 1 / E0
ULPWATCH_INLINE Constant gate_at_root_inverse() {
  return {0x1.b66c64b173ce7p+1, 0x1.c859832de8ae8p-53, 0x1.b66c64p+1f, 0x1.62e79cp-24f};
}

// (2^t - 1) / t, for -0.5 <= t <= 0.5.
// Relative error of the fit below 2^-25.5.
ULPWATCH_INLINE Single exp2_fit(Single t) {
  return horner(t,
    0x1.62e430p-1f, 0x1.ebfbdep-3f, 0x1.c6af6ep-5f, 0x1.3b2ba0p-7f,
    0x1.5f07b4p-10f, 0x1.43087cp-13f);
}

// (2^t - 1) / t, for -0.5 <= t <= 0.5.
// Relative error of the fit below 2^-43.5.
ULPWATCH_INLINE Double exp2_fit(Double t) {
  return horner(t,
    0x1.62e42fefa39abp-1, 0x1.ebfbdff823e79p-3, 0x1.c6b08d706a36dp-5, 0x1.3b2ab717e9e8cp-7,
    0x1.5d87fe3108785p-10, 0x1.4308ace8d9194p-13, 0x1.ffcca88260958p-17, 0x1.63d0c4cc53cc0p-20,
    0x1.b524d41276dffp-24);
}

// log2(1 + t) / t, for -0.293 <= t <= 0.4143.
// Relative error of the fit below 2^-22.1.
ULPWATCH_INLINE Single log2_fit(Single t) {
  return horner(t,
    0x1.715476p+0f, -0x1.715528p-1f, 0x1.ec7724p-2f, -0x1.70e276p-2f,
    0x1.25fcf8p-2f, -0x1.fdb7e0p-3f, 0x1.df588ap-3f, -0x1.2a9986p-3f);
}

// log2(1 + t) / t, for -0.293 <= t <= 0.4143.
// Relative error of the fit below 2^-38.4.
ULPWATCH_INLINE Double log2_fit(Double t) {
  return horner(t,
    0x1.71547652b58b5p+0, -0x1.71547651b62f9p-1, 0x1.ec709de362accp-2, -0x1.71547889eb2a2p-2,
    0x1.2776b6bf97dc6p-2, -0x1.ec6f2d0ebe7c8p-3, 0x1.a61b80b0c07fap-3, -0x1.7188eed9d17ffp-3,
    0x1.481f9a93af09ap-3, -0x1.23d4eec65c723p-3, 0x1.0accf7bef8358p-3, -0x1.13beb835fc8a6p-3,
    0x1.0f6c71377d6fep-3, -0x1.1dab50a615b98p-4);
}

// erf(x) / x, with t = x^2, for 0 <= t <= 9.
// Relative error of the fit below 2^-24.1.
ULPWATCH_INLINE Single erf_fit(Single t) {
  return quotient(horner(t,
    0x1.20dd74p+0f, 0x1.9f82aap-3f, 0x1.989fbcp-5f, 0x1.da7accp-9f,
    0x1.eacf32p-14f, -0x1.178034p-20f), horner(t,
    0x1.000000p+0f, 0x1.06b9bcp-1f, 0x1.d814d4p-4f, 0x1.ce80fep-7f,
    0x1.cda894p-11f));
}

// erf(x) / x, with t = x^2, for 0 <= t <= 16.
// Relative error of the fit below 2^-43.9.
ULPWATCH_INLINE Double erf_fit(Double t) {
  return quotient(horner(t,
    0x1.20dd750429c9ap+0, 0x1.5e03d866e373ep-2, 0x1.55e2d560e9d90p-4, 0x1.98f137d318943p-7,
    0x1.34fc928e032fcp-10, 0x1.93f40bdfaaaf0p-14, 0x1.1db3165dd9c22p-18, 0x1.6718feed46f2cp-23,
    0x1.526f0063a2908p-30, -0x1.5e9fb47ca34aep-39), horner(t,
    0x1.000000p+0, 0x1.45c3563b2b7dbp-1, 0x1.7d0b873c822cfp-3, 0x1.107d9fa640984p-5,
    0x1.09266c6b5a6f6p-8, 0x1.6e87f8dfe04fcp-12, 0x1.685ae812e37f5p-16, 0x1.de63cfb93baf7p-21,
    0x1.62cd27ac11288p-26));
}

// erfc(t) exp(t^2), for 0 <= t <= 10.25.
// Relative error of the fit below 2^-25.5.
ULPWATCH_INLINE Single erfc_fit(Single t) {
  return quotient(horner(t,
    0x1.000000p+0f, 0x1.3d5c6ap+0f, 0x1.7744d4p-1f, 0x1.d6c080p-3f,
    0x1.0dc5aep-5f), horner(t,
    0x1.000000p+0f, 0x1.2f1cf4p+1f, 0x1.33d7aep+1f, 0x1.53efa6p+0f,
    0x1.a1382ep-2f, 0x1.de273ap-5f));
}

// erfc(t) exp(t^2), for 0 <= t <= 10.25.
// Relative error of the fit below 2^-39.6.
ULPWATCH_INLINE Double erfc_fit(Double t) {
  return quotient(horner(t,
    0x1.000000000145ep+0, 0x1.9d855ee055280p+0, 0x1.484075bfceb30p+0, 0x1.39a2354a532dbp-1,
    0x1.788552a5cdc37p-3, 0x1.0dd4a06a4a4eep-5, 0x1.6ef27ef9f8104p-9), horner(t,
    0x1.000000p+0, 0x1.5f3169f2a9799p+1, 0x1.b067a0351f0d4p+1, 0x1.376b98e1e7d28p+1,
    0x1.1d6d7a77c2682p+0, 0x1.5038ef6eb2d72p-2, 0x1.de4337b0ff068p-5, 0x1.4532d008442b9p-8));
}

// erfinv(x) / x, with t = log2(1 - x^2) + 5, for -5 <= t <= 5.
// Relative error of the fit below 2^-23.8.
ULPWATCH_INLINE Single erfinv_fit(Single t) {
  return horner(t,
    0x1.bc1914p+0f, -0x1.4ec1f2p-3f, -0x1.a3d122p-9f, 0x1.5f62dcp-13f,
    0x1.385bfep-15f, 0x1.524788p-19f, -0x1.c7f4a6p-25f, -0x1.c2fdb0p-26f,
    -0x1.ee6da2p-30f, 0x1.5af3fcp-34f, 0x1.067a7cp-36f, 0x1.1be064p-42f);
}

// erfinv(x) / x, with t = log2(1 - x^2) + 5, for -7 <= t <= 5.
// Relative error of the fit below 2^-40.3.
ULPWATCH_INLINE Double erfinv_fit(Double t) {
  return horner(t,
    0x1.bc1914d86ae02p+0, -0x1.4ec1f5b819780p-3, -0x1.a3d05dccc6448p-9, 0x1.5f6fdd2766713p-13,
    0x1.3843c6ddb1d25p-15, 0x1.516a1fec34688p-19, -0x1.b6e7e1705520ep-25, -0x1.b62368fa951e3p-26,
    -0x1.0c35fed18c400p-29, 0x1.38fd0fff69d69p-35, 0x1.5ed11b7aab25ap-36, 0x1.ab79bccf26ca9p-40,
    -0x1.4b7edf682649dp-45, -0x1.2d4c2b6568363p-46, -0x1.34df710771e28p-50, 0x1.0f300fe1153f2p-54,
    0x1.aed4546d6006dp-57, 0x1.37a7b35c3c256p-62, -0x1.885d0d744fe12p-65, -0x1.4c4b65abbb887p-69);
}

// Phi(-t) exp(t^2 / 2), for 0 <= t <= 14.75.
// Relative error of the fit below 2^-24.3.
ULPWATCH_INLINE Single gelu_fit(Single t) {
  return quotient(horner(t,
    0x1.000000p-1f, 0x1.c159ecp-2f, 0x1.781038p-3f, 0x1.4df1f4p-5f,
    0x1.0f0cf4p-8f), horner(t,
    0x1.000000p+0f, 0x1.acef26p+0f, 0x1.34412ap+0f, 0x1.e1ca8cp-2f,
    0x1.a2905ap-4f, 0x1.53b530p-7f));
}

// Phi(-t) exp(t^2 / 2), for 0 <= t <= 14.75.
// Relative error of the fit below 2^-39.5.
ULPWATCH_INLINE Double gelu_fit(Double t) {
  return quotient(horner(t,
    0x1.0000000001579p-1, 0x1.24bd97eef9c20p-1, 0x1.48f1d1d88d709p-2, 0x1.bced95f6782dep-4,
    0x1.7a1d861f951d9p-6, 0x1.7fb6e5820c4f3p-9, 0x1.719917918101fp-13), horner(t,
    0x1.000000p+0, 0x1.f0ffc18e399aep+0, 0x1.b10529da51e24p+0, 0x1.b967ce93a5942p-1,
    0x1.1e55f2a6359efp-2, 0x1.dd83c6416edc6p-5, 0x1.e0ea40a15b3c7p-8, 0x1.cf38ec5553771p-12));
}

// gelu'(-t) exp(t^2 / 2) / (t - gelu_root), for 0 <= t <= 14.75.
// Relative error of the fit below 2^-21.8.
ULPWATCH_INLINE Single gelu_grad_fit(Single t) {
  return quotient(horner(t,
    -0x1.548520p-1f, -0x1.35e154p-1f, -0x1.d68f4ap-3f, -0x1.17ecd2p-5f), horner(t,
    0x1.000000p+0f, 0x1.2cf712p+0f, 0x1.059d92p-1f, 0x1.5ef656p-4f,
    -0x1.78c1c0p-21f));
}

// gelu'(-t) exp(t^2 / 2) / (t - gelu_root), for 0 <= t <= 14.75.
// Relative error of the fit below 2^-39.4.
ULPWATCH_INLINE Double gelu_grad_fit(Double t) {
  return quotient(horner(t,
    -0x1.54851a5cbff5cp-1, -0x1.ec0500cc31cccp-1, -0x1.4b4f5cdcbfe48p-1, -0x1.0329021deff93p-2,
    -0x1.ee916a4bdc959p-5, -0x1.122afc9077c85p-7, -0x1.17c609e409182p-11), horner(t,
    0x1.000000p+0, 0x1.b5e4a12c72939p+0, 0x1.47d530eecda27p+0, 0x1.14c8d29195502p-1,
    0x1.185f5735d720bp-3, 0x1.47249506e58f9p-6, 0x1.5ea4e8bb48de9p-10));
}

}  // namespace ulpwatch::detail
