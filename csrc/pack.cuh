// Packing one row, by a whole warp.
#pragma once

#include "values.cuh"

namespace d3gu {

template <class T>
struct Centred {
  Rows<T> rows;
  const float* centre;

  __device__ __forceinline__ float at(int64_t row, int column) const {
    return column < rows.dim ? rows.at(row, column) - __ldg(centre + column) : 0.f;
  }
};

__device__ __forceinline__ __half2& pair_at(Half* address) { return *reinterpret_cast<__half2*>(address); }

// The squared norm is that of the rounded row.
template <class T>
__device__ __forceinline__ void pack_row(Rows<T> rows, int64_t row, const Frame& frame, Half* packed, float* norm) {
  const Centred<T> centred{rows, frame.centre};
  const float scale = *frame.scale;
  float sum = 0;
#pragma unroll 4
  for (int column = 2 * lane(); column < frame.depth; column += 2 * kWarp) {
    const __half2 pair = __floats2half2_rn(centred.at(row, column) * scale, centred.at(row, column + 1) * scale);
    pair_at(packed + column) = pair;
    const float2 rounded = __half22float2(pair);
    sum += rounded.x * rounded.x + rounded.y * rounded.y;
  }
  sum = sum_over<kWarp>(sum);
  if (lane() == 0) *norm = sum;
}

}  // namespace d3gu
