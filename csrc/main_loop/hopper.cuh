// The main loop for sm_90a, on the tensor copy engine and wgmma.
//
// One block stays on each multiprocessor and takes tasks in turn. One thread feeds a ring of stages, running ahead
// across tiles and tasks; two warpgroups multiply 64 rows each. The tensor cores limit it, but for the time that both
// warpgroups spend in the epilogue at once.
#pragma once

#include <algorithm>

#include "hardware/wgmma.cuh"
#include "main_loop/epilogue.cuh"

namespace d3gu::hopper {

constexpr int kWarpgroup = 128, kConsumers = 2 * kWarpgroup, kThreads = kConsumers + kWarpgroup;
constexpr int kRingBytes = 192 * 1024, kAlignment = 1024;
static_assert(kConsumers / kWarp * 16 == kTileRows);

#ifdef D3GU_HAS_WGMMA

// The producer's warpgroup hands its registers to the consumers, which need 128 for the sums alone.
constexpr int kProducerRegisters = 40, kConsumerRegisters = 232;
static_assert(kProducerRegisters * kWarpgroup + kConsumerRegisters * kConsumers <= 65536 / kThreads / 8 * 8 * kThreads);

// Producer and consumers each count the steps that they have taken round the ring.
template <int kCols>
struct Ring {
  struct Stage {
    Half a[kTileRows * kStrip], b[kCols * kStrip];
  };
  static_assert(sizeof(Stage) % kAlignment == 0);
  static constexpr uint32_t kStages = kRingBytes / sizeof(Stage);

  Stage* stages;
  wgmma::Barrier *full, *empty;

  __device__ __forceinline__ void fill(uint32_t step, const TileMap& a, const TileMap& b, int row, int col, int depth) {
    const uint32_t slot = step % kStages;
    wgmma::await(&empty[slot], (step / kStages & 1) ^ 1);
    wgmma::arrive_expecting(&full[slot], sizeof(Stage));
    wgmma::copy_tile(stages[slot].a, &a, row, depth, &full[slot]);
    wgmma::copy_tile(stages[slot].b, &b, col, depth, &full[slot]);
  }

  __device__ __forceinline__ const Stage& take(uint32_t step) {
    wgmma::await(&full[step % kStages], step / kStages & 1);
    return stages[step % kStages];
  }

  __device__ __forceinline__ void release(uint32_t step) {
    if (lane() == 0) wgmma::arrive(&empty[step % kStages]);
  }
};

template <int kCols>
__device__ __forceinline__ void produce(Ring<kCols> ring, const Product& product, const TileMap& a, const TileMap& b) {
  uint32_t step = 0;
  for (int number = blockIdx.x; number < task_count(product); number += gridDim.x) {
    const Task task(product, number);
    for (int col = task.first_col; col < task.end_col; col += kCols)
      for (int depth = 0; depth < product.depth; depth += kStrip) ring.fill(step++, a, b, task.first_row, col, depth);
  }
}

template <int kCols, class Epilogue>
__device__ __forceinline__ void consume(Ring<kCols> ring, const Product& product, const Epilogue& epilogue) {
  // The shuffle shows the compiler that a warp's lanes agree, which keeps the descriptors in uniform registers.
  const int group_row = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup * 64, 0);
  const int warp_row = threadIdx.x / kWarp * 16;
  float sums[1][kCols / 2] = {};  // if left undefined, nvcc 12 waits for each wgmma in turn
  uint32_t step = 0;
  for (int number = blockIdx.x; number < task_count(product); number += gridDim.x) {
    const Task task(product, number);
    WarpRows<Epilogue, 1> rows(epilogue, task.first_row + warp_row, product.rows);
    for (int col = task.first_col; col < task.end_col; col += kCols) {
#pragma unroll 1
      for (int depth = 0; depth < product.depth; depth += kStrip, ++step) {
        const auto& stage = ring.take(step);
        wgmma::begin_batch();
#pragma unroll
        for (int k = 0; k < kStrip; k += 16)
          wgmma::multiply(sums[0], wgmma::describe(stage.a + group_row * kStrip, k), wgmma::describe(stage.b, k),
                          depth + k > 0);
        wgmma::end_batch();
        if (depth > 0) ring.release(step - 1);
      }
      wgmma::await_sums(sums[0]);
      ring.release(step - 1);
      rows.add(sums, col);
    }
    rows.close(task.split);
  }
}

#endif

template <int kCols, class Epilogue>
__global__ __launch_bounds__(kThreads, 1) void main_loop(const __grid_constant__ TileMap a,
                                                         const __grid_constant__ TileMap b,
                                                         const __grid_constant__ Product product,
                                                         const __grid_constant__ Epilogue epilogue) {
#ifdef D3GU_HAS_WGMMA
  using Ring = Ring<kCols>;
  __shared__ wgmma::Barrier full[Ring::kStages], empty[Ring::kStages];
  const Ring ring{static_cast<typename Ring::Stage*>(wgmma::aligned_shared_memory()), full, empty};
  if (threadIdx.x < Ring::kStages) {
    wgmma::init(&full[threadIdx.x], 1);
    wgmma::init(&empty[threadIdx.x], kConsumers / kWarp);
  }
  __syncthreads();

  if (threadIdx.x >= kConsumers) {
    wgmma::shrink_registers<kProducerRegisters>();
    if (threadIdx.x == kConsumers) produce(ring, live_part(product), a, b);
  } else {
    wgmma::grow_registers<kConsumerRegisters>();
    consume(ring, live_part(product), epilogue);
  }
#endif
}

template <int kCols, class Epilogue>
void multiply(const Queue& queue, const Product& product, const Epilogue& epilogue) {
  const Grid grid{std::min(task_count(product), queue.multiprocessors), kThreads, kRingBytes + kAlignment};
  launch(queue, main_loop<kCols, Epilogue>, grid, map_tiles(queue, product.a, product.rows, product.depth, kTileRows),
         map_tiles(queue, product.b, product.cols, product.depth, kCols), product, epilogue);
}

}  // namespace d3gu::hopper
