; GELU as x/2 (1 + erf(x / sqrt 2)), with erf from formula 7.1.26 of Abramowitz and Stegun:
;   erf(a) = 1 - (a1 t + ... + a5 t^5) exp(-a^2),  t = 1 / (1 + p a),  for a >= 0.
; The formula is good to 1.5e-7 in absolute terms, which says nothing of a small result.

declare float @expf(float)
declare float @llvm.fabs.f32(float)
declare float @llvm.copysign.f32(float, float)

define internal float @horner(float %sum, float %coefficient, float %t) {
  %next = fadd float %sum, %coefficient
  %scaled = fmul float %next, %t
  ret float %scaled
}

define internal float @erf_7_1_26(float %z) {
  %a = call float @llvm.fabs.f32(float %z)
  %pa = fmul float %a, 0x3FD4F740A0000000 ; p = 0.3275911
  %below = fadd float %pa, 1.0
  %t = fdiv float 1.0, %below
  %s5 = fmul float %t, 0x3FF0FB8440000000 ; a5 = 1.061405429
  %s4 = call float @horner(float %s5, float 0xBFF7401C60000000, float %t) ; a4 = -1.453152027
  %s3 = call float @horner(float %s4, float 0x3FF6BE1C60000000, float %t) ; a3 = 1.421413741
  %s2 = call float @horner(float %s3, float 0xBFD23531C0000000, float %t) ; a2 = -0.284496736
  %s1 = call float @horner(float %s2, float 0x3FD04F20C0000000, float %t) ; a1 = 0.254829592
  %square = fmul float %z, %z
  %exponent = fneg float %square
  %bell = call float @expf(float %exponent)
  %tail = fmul float %s1, %bell
  %size = fsub float 1.0, %tail
  %erf = call float @llvm.copysign.f32(float %size, float %z)
  ret float %erf
}

define float @gelu(float %x) {
  %z = fmul float %x, 0x3FE6A09E60000000 ; 1 / sqrt 2
  %erf = call float @erf_7_1_26(float %z)
  %gate = fadd float %erf, 1.0
  %half = fmul float %x, 0.5
  %y = fmul float %half, %gate
  ret float %y
}
