// The instructions of the Hopper main loop. They exist only in the compiler's pass for sm_90a.
#pragma once

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define D3GU_HAS_WGMMA

#include <cuda/ptx>

#include "hardware/runtime.cuh"

namespace d3gu::wgmma {

namespace ptx = cuda::ptx;

using Barrier = uint64_t;

// The block's dynamic shared memory, from the first multiple of 1024 bytes, which the swizzle needs.
__device__ __forceinline__ void* aligned_shared_memory() {
  extern __shared__ uint8_t memory[];
  return memory + (-__cvta_generic_to_shared(memory) & 1023);
}

__device__ __forceinline__ void init(Barrier* barrier, uint32_t arrivals) {
  ptx::mbarrier_init(barrier, arrivals);
  ptx::fence_proxy_async();
}

__device__ __forceinline__ void arrive(Barrier* barrier) { ptx::mbarrier_arrive(barrier); }

__device__ __forceinline__ void arrive_expecting(Barrier* barrier, uint32_t bytes) {
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, barrier, bytes);
}

__device__ __forceinline__ void await(Barrier* barrier, uint32_t parity) {
  while (!ptx::mbarrier_try_wait_parity(barrier, parity)) {
  }
}

__device__ __forceinline__ void copy_tile(Half* shared, const TileMap* map, int row, int depth, Barrier* barrier) {
  const int32_t corner[2] = {depth, row};
  ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, shared, map, corner, barrier);
}

template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Names 16 columns of a tile: rows of 64 halves, 128-byte swizzle, 1024 bytes per group of 8 rows.
__device__ __forceinline__ uint64_t describe(const Half* tile, int depth) {
  return (((__cvta_generic_to_shared(tile) & 0x3FFFF) >> 4) | 1ull << 16 | 64ull << 32 | 1ull << 62) + depth / 8;
}

#define D3GU_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define D3GU_16(i) D3GU_4(i), D3GU_4(i + 4), D3GU_4(i + 8), D3GU_4(i + 12)
#define D3GU_32(i) D3GU_16(i), D3GU_16(i + 16)
#define D3GU_TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"

// Starts sums [64, 256] = a [64, 16] times the transpose of b [256, 16], plus the old sums if `accumulate`.
__device__ __forceinline__ void multiply(float (&sums)[128], uint64_t a, uint64_t b, int accumulate) {
  // clang-format off
  asm volatile("{.reg .pred p; setp.ne.b32 p, %130, 0;\n"
               "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {"
               D3GU_TEN() D3GU_TEN(1) D3GU_TEN(2) D3GU_TEN(3) D3GU_TEN(4) D3GU_TEN(5) D3GU_TEN(6) D3GU_TEN(7)
               D3GU_TEN(8) D3GU_TEN(9) D3GU_TEN(10) D3GU_TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127},"
               "%128, %129, p, 1, 1, 0, 0;}"
               : D3GU_32(0), D3GU_32(32), D3GU_32(64), D3GU_32(96)
               : "l"(a), "l"(b), "r"(accumulate));
  // clang-format on
}

// The same for 64 columns.
__device__ __forceinline__ void multiply(float (&sums)[32], uint64_t a, uint64_t b, int accumulate) {
  // clang-format off
  asm volatile("{.reg .pred p; setp.ne.b32 p, %34, 0;\n"
               "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {"
               D3GU_TEN() D3GU_TEN(1) D3GU_TEN(2) "%30,%31}, %32, %33, p, 1, 1, 0, 0;}"
               : D3GU_32(0)
               : "l"(a), "l"(b), "r"(accumulate));
  // clang-format on
}

#undef D3GU_4
#undef D3GU_16
#undef D3GU_32
#undef D3GU_TEN

__device__ __forceinline__ void begin_batch() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Closes a batch of products, and waits for the one before it.
__device__ __forceinline__ void end_batch() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

template <int kCount>
__device__ __forceinline__ void await_sums(float (&sums)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");  // keeps the compiler from reading them earlier
}

}  // namespace d3gu::wgmma

#endif
