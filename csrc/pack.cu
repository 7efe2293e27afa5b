// Turns the caller's rows into operands for the tensor cores: centred, scaled, rounded to fp16 and padded with zeros.
// A warp owns a row. Memory bandwidth limits it.
#include "layers.cuh"
#include "values.cuh"

namespace d3gu {
namespace {

// Returns the lane's share of the squared norm of what it wrote.
template <class T>
__device__ float pack_row(const Rows<T>& rows, int64_t row, const float* centre, float scale, int depth,
                          Half* operand) {
  const auto scaled = [&](int column) {
    return column < rows.dim ? (rows.at(row, column) - __ldg(centre + column)) * scale : 0.f;
  };
  float norm = 0;
#pragma unroll 4
  for (int column = 2 * lane(); column < depth; column += 2 * kWarp) {
    const __half2 pair = __floats2half2_rn(scaled(column), scaled(column + 1));
    *reinterpret_cast<__half2*>(operand + row * depth + column) = pair;
    const float2 rounded = __half22float2(pair);
    norm += rounded.x * rounded.x + rounded.y * rounded.y;
  }
  return norm;
}

// One scale for all rows, as distances need.
template <class T>
__global__ void pack_alike(Rows<T> rows, const float* centre, const float* scale, int depth, Half* operand,
                           float* norms) {
  const int64_t row = warp_in_grid();
  if (row >= rows.count) return;
  const float norm = sum_over<kWarp>(pack_row(rows, row, centre, *scale, depth, operand));
  if (lane() == 0) norms[row] = norm;
}

// A scale for each row, as layers take them.
template <class T>
__global__ void pack_each(Rows<T> rows, const float* centre, int depth, Half* operand, Range* ranges) {
  const int64_t row = warp_in_grid();
  if (row >= rows.count) return;
  float largest = 0;
#pragma unroll 8
  for (int column = lane(); column < rows.dim; column += kWarp)
    largest = fmaxf(largest, fabsf(rows.at(row, column) - __ldg(centre + column)));
  const float unit = unit_for(max_over<kWarp>(largest));
  pack_row(rows, row, centre, 1 / unit, depth, operand);
  if (lane() == 0) ranges[row] = {unit, kFullScale};
}

}  // namespace

void pack(Queue queue, Values values, const float* centre, const float* scale, int depth, Half* operand, float* norms) {
  with_rows(values, [&]<class T>(Rows<T> rows) {
    launch(queue, pack_alike<T>, grid_of_warps(rows.count), rows, centre, scale, depth, operand, norms);
  });
}

void pack_ranged(Queue queue, Values values, const float* centre, int depth, Half* operand, float* ranges) {
  with_rows(values, [&]<class T>(Rows<T> rows) {
    launch(queue, pack_each<T>, grid_of_warps(rows.count), rows, centre, depth, operand, as_ranges(ranges));
  });
}

}  // namespace d3gu
