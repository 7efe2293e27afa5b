// Draws rows in proportion to their inertia, one from each of `count` equal strata of its running total.
//
// A warp owns a segment of the rows. The first kernel sums the segments. In the second, each row finds the draws that
// fall in its stretch of the total, and writes itself there. Launch latency limits both.
#include <algorithm>

#include "warp.cuh"

namespace d3gu {
namespace {

constexpr int kMostSegments = 1024;

struct Segments {
  const float *weights, *distances;
  int rows, length, count;
  double* sums;

  __device__ float inertia(int64_t row) const { return row < rows ? __ldg(weights + row) * __ldg(distances + row) : 0; }

  // Two neighbours get the same bits for the edge between them.
  __device__ double sum_before(int segment) const {
    double sum = 0;
#pragma unroll 8
    for (int other = lane(); other < segment; other += kWarp) sum += sums[other];
    return sum_over<kWarp>(sum);
  }
};

__global__ void sum_segments(Segments segments) {
  const int64_t segment = warp_in_grid();
  if (segment >= segments.count) return;
  double sum = 0;
#pragma unroll 8
  for (int i = lane(); i < segments.length; i += kWarp) sum += segments.inertia(segment * segments.length + i);
  sum = sum_over<kWarp>(sum);
  if (lane() == 0) segments.sums[segment] = sum;
}

__device__ __forceinline__ double running_sum(double value) {
#pragma unroll
  for (int back = 1; back < kWarp; back *= 2) {
    const double earlier = __shfl_sync(kAllLanes, value, max(lane() - back, 0));
    if (lane() >= back) value += earlier;
  }
  return value;
}

__global__ void take_draws(Segments segments, const float* luck, int count, int64_t* drawn, float* drawn_distance,
                           float* worth, float* surplus) {
  const int64_t segment = warp_in_grid();
  if (segment >= segments.count) return;
  const double total = segments.sum_before(segments.count), strata_per_inertia = total > 0 ? count / total : 0;
  const auto draws_below = [&](double inertia) {
    const double strata = inertia * strata_per_inertia;
    const int whole = int(strata);
    return whole >= count ? count : whole + (__ldg(luck + whole) < strata - whole);
  };
  const int64_t end = min((segment + 1) * segments.length, int64_t(segments.rows));
  const int last_draw = end == segments.rows ? count : draws_below(segments.sum_before(segment + 1));
  double start = segments.sum_before(segment);
  int first_draw = draws_below(start);
  for (int64_t first = segment * segments.length; first < end; first += kWarp) {
    const int64_t row = first + lane();
    const float inertia = segments.inertia(row);
    const double upto = start + running_sum(inertia);
    const int to = row >= end - 1 ? last_draw : min(draws_below(upto), last_draw);  // rounding leaves no draw unwritten
    const int before = __shfl_sync(kAllLanes, to, max(lane() - 1, 0)), from = lane() == 0 ? first_draw : before;
    for (int draw = from; draw < to; ++draw) {
      const float distance = inertia > 0 ? segments.distances[row] : 0;
      drawn[draw] = row, drawn_distance[draw] = distance;
      worth[draw] = inertia > 0 && draw == from ? (to - from) / fmaxf(distance, 1e-20f) : 0;
      surplus[draw] = inertia > 0 ? inertia * strata_per_inertia - (to - from) : -INFINITY;
    }
    start = __shfl_sync(kAllLanes, upto, kWarp - 1), first_draw = __shfl_sync(kAllLanes, to, kWarp - 1);
  }
}

}  // namespace

void draw(Queue queue, const float* weights, const float* distances, int rows, const float* luck, int count,
          double* sums, int64_t* drawn, float* drawn_distance, float* worth, float* surplus) {
  const int length = round_up(ceil_div(rows, kMostSegments), kWarp);
  const Segments segments{weights, distances, rows, length, int(ceil_div(rows, length)), sums};
  launch(queue, sum_segments, grid_of_warps(segments.count), segments);
  launch(queue, take_draws, grid_of_warps(segments.count), segments, luck, count, drawn, drawn_distance, worth,
         surplus);
}

}  // namespace d3gu
