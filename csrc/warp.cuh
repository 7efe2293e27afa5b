// What kernels share that give a warp, or a quad of four lanes, to each row.
#pragma once

#include "hardware/runtime.cuh"

namespace d3gu {

constexpr int kWarp = 32, kQuad = 4;
constexpr unsigned kAllLanes = 0xffffffff;

__host__ __device__ constexpr int64_t ceil_div(int64_t count, int64_t size) { return (count + size - 1) / size; }

__host__ __device__ constexpr int64_t round_up(int64_t count, int64_t size) { return ceil_div(count, size) * size; }

inline Grid grid_of_warps(int64_t warps) { return {ceil_div(warps, 4), 4 * kWarp}; }

inline Grid grid_of_threads(int64_t threads) { return grid_of_warps(ceil_div(threads, kWarp)); }

__device__ __forceinline__ int lane() { return threadIdx.x % kWarp; }

__device__ __forceinline__ int64_t thread_in_grid() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

__device__ __forceinline__ int64_t warp_in_grid() { return thread_in_grid() / kWarp; }

// Both reductions run in a fixed order, and leave the same bits in every lane.
template <int kLanes, class T>
__device__ __forceinline__ T sum_over(T value) {
#pragma unroll
  for (int other = 1; other < kLanes; other *= 2) value += __shfl_xor_sync(kAllLanes, value, other);
  return value;
}

template <int kLanes>
__device__ __forceinline__ float max_over(float value) {
#pragma unroll
  for (int other = 1; other < kLanes; other *= 2) value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, other));
  return value;
}

}  // namespace d3gu
