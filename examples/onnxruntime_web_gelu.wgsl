// GELU with the arithmetic of ONNX Runtime Web's shader. WGSL has no erf, so it takes formula
// 7.1.26 of Abramowitz and Stegun.

@group(0) @binding(0) var<storage, read> activations: array<f32>;
@group(0) @binding(1) var<storage, read_write> results: array<f32>;

fn erf_7_1_26(z: f32) -> f32 {
  let a = abs(z);
  let t = 1.0 / (1.0 + 0.3275911 * a);
  var series = 1.061405429 * t - 1.453152027;
  series = series * t + 1.421413741;
  series = series * t - 0.284496736;
  series = series * t + 0.254829592;
  return sign(z) * (1.0 - series * t * exp(-a * a));
}

@compute @workgroup_size(64)
fn gelu(@builtin(global_invocation_id) id: vec3<u32>) {
  if (id.x < arrayLength(&results)) {
    let x = activations[id.x];
    results[id.x] = 0.5 * x * (1.0 + erf_7_1_26(x * 0.7071067811865475));
  }
}
