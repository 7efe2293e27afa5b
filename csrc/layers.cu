// The layers of the two heads, forwards and backwards, as epilogues. layers.cuh explains the number format.
// The width of a layer is a multiple of kStrip. Gates, one bit for each ReLU, are [rows, width / 16].
#include "layers.cuh"
#include "main_loop/multiply.cuh"

namespace d3gu {
namespace {

struct Bias {
  Strip values;

  __device__ __forceinline__ explicit Bias(const float* strip) {
#pragma unroll
    for (int i = 0; i < kPerLane; i += 4) {
      const float4 four = __ldg(reinterpret_cast<const float4*>(interleaved(strip, i)));
      values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
    }
  }
};

// True outputs in fp32.
struct Linear {
  Inputs inputs;
  const float* bias;
  float* out;
  int width;

  using Row = float;  // the unit of its sums

  __device__ __forceinline__ Row open(Place at) const { return inputs.unit(at.row); }

  __device__ __forceinline__ Bias load(int col) const { return Bias(bias + col); }

  __device__ __forceinline__ void add(Row& unit, Place at, const Bias& biases, int col, const Strip& strip) const {
    if (!at.live || col >= width) return;
    const auto value = [&](int i) { return fmaf(strip[i], unit, biases.values[i]); };
#pragma unroll
    for (int i = 0; i < kPerLane; i += 4)
      *reinterpret_cast<float4*>(interleaved(out + at.row * width + col, i)) = {value(i), value(i + 1), value(i + 2),
                                                                                value(i + 3)};
  }

  __device__ __forceinline__ void close(Row&, Place, int) const {}
};

// What the layers share whose outputs are the next layer's rows.
struct Hidden {
  Inputs inputs;
  Half* out;
  Range* out_ranges;
  int width, parts;

  struct Row {
    float unit, gain;  // of the outputs, and from a sum to an output
    __half2 peak;
    int64_t start;  // the row's number times the width
  };
  using Pairs = __half2[kPerLane / 2];

  __device__ __forceinline__ Row open_below(float bound, Place at) const {
    const float unit = unit_for(bound);
    return {unit, inputs.unit(at.row) / unit, __floats2half2_rn(0, 0), at.row * width};
  }

  __device__ __forceinline__ void store(Row& row, int col, const Pairs& pairs) const {
#pragma unroll
    for (int p = 0; p < kPerLane / 2; p += kRun / 2) {
      const HalfRun run{pairs[p], pairs[p + 1], pairs[p + 2], pairs[p + 3]};
      __stwb(reinterpret_cast<uint4*>(interleaved(out + row.start * parts + col, 2 * p)), bits_as<uint4>(run));
    }
#pragma unroll
    for (const __half2& pair : pairs) row.peak = __hmax2(row.peak, __habs2(pair));
  }

  template <class T>
  __device__ __forceinline__ T* gates_of(T* gates, const Row& row, int col) const {
    return gates + uint64_t(row.start) / kPerLane + lane_in_quad() + unsigned(col) / kPerLane;
  }

  __device__ __forceinline__ void close(Row& row, Place at, int) const {
    const float2 peaks = __half22float2(row.peak);
    const float peak = max_over<kQuad>(fmaxf(peaks.x, peaks.y));
    if (at.live && lane_in_quad() == 0) out_ranges[at.row] = {row.unit, peak};
  }
};

// The gate of the first number of pair p is bit p, and of the second bit 8 + p.
template <bool kInParts>
struct LinearRelu : Hidden {
  const float *bias, *largest_bias;
  uint16_t* gates;

  __device__ __forceinline__ Row open(Place at) const {
    return open_below(inputs.bound(at.row) + fmaxf(*largest_bias, 0), at);
  }

  __device__ __forceinline__ Bias load(int col) const { return Bias(bias + col); }

  __device__ __forceinline__ void add(Row& row, Place at, const Bias& biases, int col, const Strip& strip) const {
    const float per_unit = __fdividef(1, row.unit);
    const auto value = [&](int i) { return fmaf(strip[i], row.gain, biases.values[i] * per_unit); };
    const __half2 zero = __floats2half2_rn(0, 0);
    Pairs pairs;
    uint32_t open = 0;
#pragma unroll
    for (int p = 0; p < kPerLane / 2; ++p) {
      pairs[p] = __hmax2(__floats2half2_rn(value(2 * p), value(2 * p + 1)), zero);
      open |= __hgt2_mask(pairs[p], zero) & 0x10001u << p;
    }
    if (!at.live || col >= width) return;
    *gates_of(gates, row, col) = open | open >> 8;
    if constexpr (kInParts) {
      store(row, col + width, pairs);
      store(row, col + 2 * width, pairs);
#pragma unroll
      for (int p = 0; p < kPerLane / 2; ++p)
        pairs[p] = remainder_of(fmaxf(value(2 * p), 0), fmaxf(value(2 * p + 1), 0), pairs[p]);
    }
    store(row, col, pairs);
  }
};

// A step backwards: no bias, and only what the forward ReLU let through. With no gates, everything passes.
struct LinearGated : Hidden {
  const uint16_t* gates;

  __device__ __forceinline__ Row open(Place at) const { return open_below(inputs.bound(at.row), at); }

  __device__ __forceinline__ NoColumns load(int) const { return {}; }

  __device__ __forceinline__ void add(Row& row, Place at, NoColumns, int col, const Strip& strip) const {
    const uint32_t open = gates && col < width ? __ldg(gates_of(gates, row, col)) : 0xffff;
    Pairs pairs;
#pragma unroll
    for (int p = 0; p < kPerLane / 2; ++p)
      pairs[p] = __floats2half2_rn(open >> p & 1 ? strip[2 * p] * row.gain : 0,
                                   open >> (8 + p) & 1 ? strip[2 * p + 1] * row.gain : 0);
    if (at.live && col < width) store(row, col, pairs);
  }
};

}  // namespace

void linear(Queue queue, Product product, const float* ranges, const float* norm, const float* bias, float* out) {
  multiply(queue, product, Linear{{as_ranges(ranges), norm}, bias, out, product.cols});
}

void linear_relu(Queue queue, Product product, const float* ranges, const float* norm, const float* bias,
                 const float* largest_bias, int parts, Half* out, float* out_ranges, uint16_t* gates) {
  const Hidden hidden{{as_ranges(ranges), norm}, out, as_ranges(out_ranges), product.cols, parts};
  if (parts == 1)
    multiply(queue, product, LinearRelu<false>{hidden, bias, largest_bias, gates});
  else
    multiply(queue, product, LinearRelu<true>{hidden, bias, largest_bias, gates});
}

void linear_gated(Queue queue, Product product, const float* ranges, const float* norm, const uint16_t* gates,
                  Half* out, float* out_ranges) {
  const Hidden hidden{{as_ranges(ranges), norm}, out, as_ranges(out_ranges), product.cols, 1};
  multiply(queue, product, LinearGated{hidden, gates});
}

}  // namespace d3gu
