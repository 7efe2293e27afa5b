// Reading the caller's rows, which may be fp16 or fp32, of any length and so of any alignment.
#pragma once

#include "warp.cuh"

namespace d3gu {

template <class T>
struct Rows {
  const T* data;
  int count, dim;

  __device__ __forceinline__ float at(int64_t row, int column) const { return __ldg(data + row * dim + column); }
};

// Calls `use` with the values as Rows of their own type.
template <class Use>
void with_rows(const Values& values, Use use) {
  if (values.is_half)
    use(Rows<__half>{static_cast<const __half*>(values.data), values.rows, values.dim});
  else
    use(Rows<float>{static_cast<const float*>(values.data), values.rows, values.dim});
}

// The squared length of (a[i] - b[j]) * scale, by a whole warp. Subtracting first leaves nothing to cancel.
template <class A, class B>
__device__ __forceinline__ float exact_distance(const A& a, int64_t i, const B& b, int64_t j, float scale) {
  float sum = 0;
#pragma unroll 8
  for (int column = lane(); column < a.dim; column += kWarp) {
    const float difference = (a.at(i, column) - b.at(j, column)) * scale;
    sum += difference * difference;
  }
  return sum_over<kWarp>(sum);
}

}  // namespace d3gu
