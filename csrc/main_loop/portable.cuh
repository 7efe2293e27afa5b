// The main loop for sm_75 and later, on mma.sync.
//
// A block does one task. Each of its four warps owns 32 whole rows of a 128 x 128 tile, so that no epilogue has to
// reduce across warps. The ring of stages takes the 48 KiB that every card grants, and from sm_80 two blocks share a
// multiprocessor, so one multiplies while the other is in its epilogue. The bandwidth of the L2 cache limits it.
#pragma once

#include "hardware/mma.cuh"
#include "main_loop/epilogue.cuh"

namespace d3gu::portable {

constexpr int kThreads = 128, kCols = 128, kDepth = 32, kStages = 3, kSlabs = 2;
constexpr int kChunks = kDepth / 8;  // of 16 bytes, in a row of a stage
static_assert(kThreads / kWarp * kSlabs * 16 == kTileRows && kCols == kTileRows);
static_assert(kStrip % kDepth == 0 && kWidest % kCols == 0);

struct Slice {
  uint4 chunks[kTileRows * kChunks];

  // Swizzled, so that the eight rows of a matrix lie in different banks.
  __device__ __forceinline__ uint4* at(int row, int chunk) { return &chunks[row * kChunks + (chunk ^ (row / 2 % 4))]; }

  __device__ __forceinline__ void fetch(const Half* matrix, int rows, int width, int first_row, int depth) {
    constexpr int kStep = kThreads / kChunks;
    const int row = threadIdx.x / kChunks, chunk = threadIdx.x % kChunks;
    const Half* source = matrix + int64_t(first_row + row) * width + depth + 8 * chunk;
#pragma unroll
    for (int step = 0; step < kTileRows; step += kStep, source += kStep * width)
      mma::copy(at(row, chunk) + step * kChunks, source, first_row + row + step < rows);
  }

  __device__ __forceinline__ void load_16x16(uint32_t (&fragment)[4], int row, int depth) {
    mma::load_matrices(fragment, at(row + lane() % 16, depth / 8 + lane() / 16));
  }
};

struct Stage {
  Slice a, b;

  __device__ __forceinline__ void multiply(float (&sums)[kSlabs][kCols / 2], int first_row) {
#if __CUDA_ARCH__ < 800  // its copies pass through registers, which leaves none for a second set of fragments
#pragma unroll 1
#else
#pragma unroll
#endif
    for (int depth = 0; depth < kDepth; depth += 16) {
      uint32_t rows[kSlabs][4], cols[4];
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) a.load_16x16(rows[slab], first_row + 16 * slab, depth);
#pragma unroll
      for (int col = 0; col < kCols; col += 16) {
        b.load_16x16(cols, col, depth);
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          mma::multiply(&sums[slab][col / 2], rows[slab], cols[0], cols[2]);
          mma::multiply(&sums[slab][col / 2 + 4], rows[slab], cols[1], cols[3]);
        }
      }
    }
  }
};

template <class Epilogue>
__global__ __launch_bounds__(kThreads, 2) void main_loop(const __grid_constant__ Product whole,
                                                         const __grid_constant__ Epilogue epilogue) {
  __shared__ Stage ring[kStages];
  const Product product = live_part(whole);
  if (blockIdx.x >= task_count(product)) return;
  const Task task(product, blockIdx.x);
  const int warp_row = threadIdx.x / kWarp * kSlabs * 16;

  int next_col = task.first_col, next_depth = 0;
  const auto fetch_next = [&](Stage& stage) {
    if (next_col < task.end_col) {
      stage.a.fetch(product.a, product.rows, product.depth, task.first_row, next_depth);
      stage.b.fetch(product.b, product.cols, product.depth, next_col, next_depth);
      next_depth += kDepth;
      if (next_depth == product.depth) next_depth = 0, next_col += kCols;
    }
    mma::commit_copies();  // also when empty, so that waiting can count commits
  };
  for (int slot = 0; slot < kStages - 1; ++slot) fetch_next(ring[slot]);

  WarpRows<Epilogue, kSlabs> rows(epilogue, task.first_row + warp_row, product.rows);
  int slot = 0;
  for (int col = task.first_col; col < task.end_col; col += kCols) {
    float sums[kSlabs][kCols / 2] = {};
#pragma unroll 1
    for (int depth = 0; depth < product.depth; depth += kDepth) {
      mma::await_copies<kStages - 2>();
      __syncthreads();  // this stage has arrived, and every warp has left the one before
      fetch_next(ring[(slot + kStages - 1) % kStages]);
      ring[slot].multiply(sums, warp_row);
      slot = (slot + 1) % kStages;
    }
    rows.add(sums, col);
  }
  rows.close(task.split);
}

template <class Epilogue>
void multiply(const Queue& queue, const Product& product, const Epilogue& epilogue) {
  launch(queue, main_loop<Epilogue>, {task_count(product), kThreads}, product, epilogue);
}

}  // namespace d3gu::portable
