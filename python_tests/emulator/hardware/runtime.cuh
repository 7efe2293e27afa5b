// As much of CUDA C++ and its runtime as the kernels use.
#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "hardware/threads.h"
#include "launchers.h"

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __expf expf

using std::max, std::min;

// clang-format off
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) uint4 { uint32_t x, y, z, w; };
using __half = _Float16;
struct alignas(4) __half2 { __half x, y; };

template <class T> T __ldg(const T* from) { return *from; }
template <class T> void __stwb(T* to, T value) { *to = value; }
template <class T> T __shfl_sync(unsigned, T value, int lane) { return emulator::exchange(value)[lane]; }
template <class T> T __shfl_xor_sync(unsigned, T value, int mask) {
  return emulator::exchange(value)[threadIdx.x % 32 ^ mask];
}
// clang-format on

inline unsigned __ballot_sync(unsigned, bool vote) {
  const bool* votes = emulator::exchange(vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[lane]) << lane;
  return bits;
}

inline void __syncthreads() { emulator::synchronise(); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int atomicAdd(int* to, int value) { return std::exchange(*to, *to + value); }
inline float __fdividef(float a, float b) { return a / b; }
inline __half2 __floats2half2_rn(float x, float y) { return {__half(x), __half(y)}; }
inline float2 __half22float2(__half2 a) { return {float(a.x), float(a.y)}; }
inline __half2 __habs2(__half2 a) { return __floats2half2_rn(fabsf(a.x), fabsf(a.y)); }
inline __half2 __hmax2(__half2 a, __half2 b) { return __floats2half2_rn(fmaxf(a.x, b.x), fmaxf(a.y, b.y)); }
inline unsigned __hgt2_mask(__half2 a, __half2 b) { return (a.x > b.x ? 0xffffu : 0) | (a.y > b.y ? 0xffff0000u : 0); }

namespace d3gu {

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void launch(const Queue&, void (*kernel)(Parameters...), Grid grid, Arguments... arguments) {
  if (grid.blocks < 1) throw std::runtime_error("an empty grid");
  gridDim.x = grid.blocks, blockDim.x = grid.threads;
  emulator::block.kernel = [&] { kernel(arguments...); };
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) emulator::run_block();
}

struct TileMap {
  const Half* matrix;
  int rows, depth, tile_rows;
};

inline TileMap map_tiles(const Queue&, const Half* matrix, int rows, int depth, int tile_rows) {
  if (reinterpret_cast<uintptr_t>(matrix) % 16 || depth % 8) throw std::runtime_error("a misaligned matrix");
  return {matrix, rows, depth, tile_rows};
}

}  // namespace d3gu
