// Greedy k-centre steps on a short list of rows, in one launch. One block does all, a thread for each row.
// The latency of a step limits it: two reductions, a barrier and one row of the matrix. Ties go to the lowest index.
#include "warp.cuh"

namespace d3gu {
namespace {

constexpr int kMostRows = kWarp * kWarp;

struct Farthest {
  float distance;
  int row;
};

__device__ __forceinline__ Farthest farthest_of_warp(Farthest own) {
  const float distance = max_over<kWarp>(own.distance);
  const int first = __ffs(__ballot_sync(kAllLanes, own.distance == distance)) - 1;
  return {distance, __shfl_sync(kAllLanes, own.row, max(first, 0))};
}

__global__ __launch_bounds__(kMostRows) void take_steps(const float* between, const float* distances, int rows,
                                                        const int64_t* stop, int steps, int64_t* order) {
  __shared__ Farthest by_warp[2][kWarp];  // steps alternate, so that one barrier for each is enough
  const int row = threadIdx.x, stop_at = *stop;
  float distance = row < rows ? distances[row] : -INFINITY;
  for (int step = 0; step < steps; ++step) {
    const Farthest of_warp = farthest_of_warp({distance, row});
    if (lane() == 0) by_warp[step % 2][row / kWarp] = of_warp;
    __syncthreads();
    const int pick =
        farthest_of_warp(lane() < int(blockDim.x) / kWarp ? by_warp[step % 2][lane()] : Farthest{-INFINITY}).row;
    if (pick == stop_at) return;
    if (row == 0) order[step] = pick;
    if (row < rows) distance = fminf(distance, between[pick * rows + row]);
  }
}

}  // namespace

void farthest_first(Queue queue, const float* between, const float* distances, int rows, const int64_t* stop, int steps,
                    int64_t* order) {
  launch(queue, take_steps, {1, int(ceil_div(rows, kWarp)) * kWarp}, between, distances, rows, stop, steps, order);
}

}  // namespace d3gu
