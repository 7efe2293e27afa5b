// Turns the caller's rows into operands for the tensor cores: centred, scaled, rounded to fp16 and padded with zeros.
// A warp owns a row. Memory bandwidth limits it.
#include "layers.cuh"
#include "values.cuh"

namespace d3gu {
namespace {

template <class T>
struct Centred {
  Rows<T> rows;
  const float* centre;

  __device__ __forceinline__ float at(int64_t row, int column) const {
    return column < rows.dim ? rows.at(row, column) - __ldg(centre + column) : 0.f;
  }
};

__device__ __forceinline__ __half2& pair_at(Half* address) { return *reinterpret_cast<__half2*>(address); }

// One scale for all rows, as distances need.
template <class T>
__global__ void pack_alike(Centred<T> centred, const float* common_scale, int depth, Half* operand, float* norms) {
  const int64_t row = warp_in_grid();
  if (row >= centred.rows.count) return;
  const float scale = *common_scale;
  float norm = 0;
#pragma unroll 4
  for (int column = 2 * lane(); column < depth; column += 2 * kWarp) {
    const __half2 pair = __floats2half2_rn(centred.at(row, column) * scale, centred.at(row, column + 1) * scale);
    pair_at(operand + row * depth + column) = pair;
    const float2 rounded = __half22float2(pair);
    norm += rounded.x * rounded.x + rounded.y * rounded.y;
  }
  norm = sum_over<kWarp>(norm);
  if (lane() == 0) norms[row] = norm;
}

// A scale for each row, as layers take them, and one part or three.
template <class T>
__global__ void pack_each(Centred<T> centred, int depth, int parts, Half* operand, Range* ranges) {
  const int64_t row = warp_in_grid();
  if (row >= centred.rows.count) return;
  float largest = 0;
#pragma unroll 8
  for (int column = lane(); column < depth; column += kWarp) largest = fmaxf(largest, fabsf(centred.at(row, column)));
  const float unit = unit_for(max_over<kWarp>(largest)), scale = 1 / unit;
#pragma unroll 4
  for (int column = 2 * lane(); column < depth; column += 2 * kWarp) {
    const float x = centred.at(row, column) * scale, y = centred.at(row, column + 1) * scale;
    const __half2 rounded = __floats2half2_rn(x, y);
    Half* first = operand + row * parts * depth + column;
    pair_at(first) = parts == 1 ? rounded : remainder_of(x, y, rounded);
    if (parts > 1) pair_at(first + depth) = rounded, pair_at(first + 2 * depth) = rounded;
  }
  if (lane() == 0) ranges[row] = {unit, kFullScale};
}

}  // namespace

void pack(Queue queue, Values values, const float* centre, const float* scale, int depth, Half* operand, float* norms) {
  with_rows(values, [&]<class T>(Rows<T> rows) {
    launch(queue, pack_alike<T>, grid_of_warps(rows.count), Centred<T>{rows, centre}, scale, depth, operand, norms);
  });
}

void pack_ranged(Queue queue, Values values, const float* centre, int depth, int parts, Half* operand, float* ranges) {
  with_rows(values, [&]<class T>(Rows<T> rows) {
    launch(queue, pack_each<T>, grid_of_warps(rows.count), Centred<T>{rows, centre}, depth, parts, operand,
           as_ranges(ranges));
  });
}

}  // namespace d3gu
