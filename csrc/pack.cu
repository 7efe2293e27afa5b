// Turns the caller's rows into operands for the tensor cores: centred, scaled, rounded to fp16 and padded with zeros.
// A warp owns a row. Memory bandwidth limits it.
#include "layers.cuh"
#include "pack.cuh"

namespace d3gu {
namespace {

// One scale for all rows, as distances need.
template <class T>
__global__ void pack_alike(Rows<T> rows, Frame frame, Half* operand, float* norms) {
  const int64_t row = warp_in_grid();
  if (row < rows.count) pack_row(rows, row, frame, operand + row * frame.depth, norms + row);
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

// A layer's weights [outputs, inputs], which are zero beyond their edges.
struct Weights {
  const float* data;
  int outputs, inputs;
  int64_t output_stride, input_stride;

  __device__ float at(int output, int input) const {
    return output < outputs && input < inputs ? __ldg(data + output * output_stride + input * input_stride) : 0.f;
  }
};

__global__ void measure_weights(Weights weights, float* lengths) {
  const int output = warp_in_grid();
  float length = 0;
#pragma unroll 8
  for (int input = lane(); input < weights.inputs; input += kWarp) length += fabsf(weights.at(output, input));
  length = sum_over<kWarp>(length);
  if (lane() == 0) lengths[output] = length;
}

// Scaled, interleaved and in parts, as layers.cuh describes.
__global__ void pack_weights(Weights weights, const float* lengths, int depth, int parts, Half* operand, float* norm) {
  float longest = 1e-30f;
#pragma unroll 8
  for (int output = lane(); output < weights.outputs; output += kWarp) longest = fmaxf(longest, lengths[output]);
  longest = max_over<kWarp>(longest);
  const int row = warp_in_grid(), output = row / 32 * 32 + row / 2 % 4 * 8 + row / 8 % 4 * 2 + row % 2;
  const float scale = kFullScale / longest;
#pragma unroll 4
  for (int column = 2 * lane(); column < depth; column += 2 * kWarp) {
    const float x = weights.at(output, column) * scale, y = weights.at(output, column + 1) * scale;
    const __half2 rounded = __floats2half2_rn(x, y);
    Half* first = operand + int64_t(row) * parts * depth + column;
    pair_at(first) = rounded;
    if (parts > 1) pair_at(first + depth) = remainder_of(x, y, rounded), pair_at(first + 2 * depth) = rounded;
  }
  if (row == 0 && lane() == 0) *norm = longest;
}

}  // namespace

void pack_matrix(Queue queue, Values values, bool transposed, int parts, Half* operand, float* norm) {
  const auto* data = static_cast<const float*>(values.data);
  const Weights weights = transposed ? Weights{data, values.dim, values.rows, 1, values.dim}
                                     : Weights{data, values.rows, values.dim, values.dim, 1};
  const Grid grid = grid_of_warps(round_up(weights.outputs, kStrip));
  launch(queue, measure_weights, grid, weights, norm + 1);
  launch(queue, pack_weights, grid, weights, norm + 1, int(round_up(weights.inputs, kStrip)), parts, operand, norm);
}

void pack(Queue queue, Values values, Frame frame, Half* operand, float* norms) {
  with_rows(values, [&]<class T>(Rows<T> rows) {
    launch(queue, pack_alike<T>, grid_of_warps(rows.count), rows, frame, operand, norms);
  });
}

void pack_ranged(Queue queue, Values values, const float* centre, int depth, int parts, Half* operand, float* ranges) {
  with_rows(values, [&]<class T>(Rows<T> rows) {
    launch(queue, pack_each<T>, grid_of_warps(rows.count), Centred<T>{rows, centre}, depth, parts, operand,
           as_ranges(ranges));
  });
}

}  // namespace d3gu
