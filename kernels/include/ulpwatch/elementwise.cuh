// The loop of every kernel: y[i] = Op(x[i], x2[i % period]) for i < n, under any launch shape.
//
// Elements go 16 bytes at a time, with a head before the first boundary and a tail after the last.
// Arrays that cannot reach a boundary together go one element at a time. y may be x.
#pragma once
#include "rounding.cuh"

namespace ulpwatch::detail {

template <class Bits> struct Vector {
  static constexpr int lanes = 16 / sizeof(Bits), width = 8 * sizeof(Bits);
  u32 word[4] = {};

  ULPWATCH_INLINE Vector load(const Bits* from) {
    uint4 v = *reinterpret_cast<const uint4*>(from);
    return {{v.x, v.y, v.z, v.w}};
  }
  ULPWATCH_MEMBER void store(Bits* to) const {
    *reinterpret_cast<uint4*>(to) = uint4{word[0], word[1], word[2], word[3]};
  }
  ULPWATCH_MEMBER Bits get(int lane) const {
    if constexpr (width == 64) return u64(word[2 * lane + 1]) << 32 | word[2 * lane];
    else return Bits(word[lane * width / 32] >> lane * width % 32);
  }
  // Each lane may be put once.
  ULPWATCH_MEMBER void put(int lane, Bits bits) {
    if constexpr (width == 64) word[2 * lane] = u32(bits), word[2 * lane + 1] = u32(bits >> 32);
    else word[lane * width / 32] |= u32(bits) << lane * width % 32;
  }
};

// The lanes' fast paths run together, without a branch between them.
template <class Op, class V> ULPWATCH_INLINE V apply_to_lanes(V x, V x2) {
  typename Op::Bits bits[V::lanes];
  bool sure[V::lanes] = {}, all_sure = Op::Format::precision < 53;
  if constexpr (Op::Format::precision < 53) {
#pragma unroll
    for (int lane = 0; lane < V::lanes; ++lane) {
      auto attempt = Op::attempt(x.get(lane), x2.get(lane));
      bits[lane] = attempt.bits, sure[lane] = attempt.sure, all_sure &= attempt.sure;
    }
  }
  if (__builtin_expect(!all_sure, 0)) {
#pragma unroll
    for (int lane = 0; lane < V::lanes; ++lane) {
      if (!sure[lane]) bits[lane] = Op::careful(x.get(lane), x2.get(lane));
    }
  }
  V y;
#pragma unroll
  for (int lane = 0; lane < V::lanes; ++lane) y.put(lane, bits[lane]);
  return y;
}

template <class Op, class Bits = typename Op::Bits>
ULPWATCH_INLINE void elementwise(const Bits* x, const Bits* x2, Bits* y, u64 n, u64 period) {
  using V = Vector<Bits>;
  const u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  const u64 threads = u64(gridDim.x) * blockDim.x;
  if (n == 0) return;

  u64 head = ::min(n, (0 - u64(y)) % 16 / sizeof(Bits));
  bool together = (u64(x) - u64(y)) % 16 == 0;
  if constexpr (Op::fused) {
    // A vector of x2 must not run over the end of a row.
    together &= (u64(x2) - u64(y)) % 16 == 0 && (period == n || (period % V::lanes == 0 && !head));
  }
  if (!together) head = n;
  const u64 tail = n - (n - head) % V::lanes;

  // The place in x2 moves by addition: a 64-bit remainder costs more than the function does.
  u64 i = head + thread * V::lanes, stride = threads * V::lanes;
  u64 column = Op::fused ? i % period : 0, step = Op::fused ? stride % period : 0;
#pragma unroll 1
  for (; i < tail; i += stride) {
    apply_to_lanes<Op>(V::load(x + i), Op::fused ? V::load(x2 + column) : V{}).store(y + i);
    column += step;
    if (column >= period) column -= period;
  }
#pragma unroll 1
  for (u64 k = thread; k < head + (n - tail); k += threads) {
    i = k < head ? k : k - head + tail;
    y[i] = apply<Op>(x[i], Op::fused ? x2[period == n ? i : i % period] : 0);
  }
}

}  // namespace ulpwatch::detail
