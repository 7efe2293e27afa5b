// How a chain of linear layers stays within fp16, whatever the size of its rows and weights.
//
// Every stored row has a Range. A weight matrix is stored so that its largest row, in the L1 norm, has length
// kFullScale, and comes with that row's true length, its `norm`. So an epilogue can bound a row's outputs before it
// has seen any, and store them at a scale of their own.
//
// Weight rows are interleaved on the way in, so that the sums of a lane are two runs of eight neighbouring columns,
// which move as 16 bytes of fp16 each.
//
// Where fp16 is too coarse, a row is stored in three parts, [remainder | rounded | rounded], and a weight row as
// [rounded | remainder | rounded]. Their product is then almost as precise as fp32, with no change to the main loops.
#pragma once

#include "main_loop/epilogue.cuh"

namespace d3gu {

constexpr float kFullScale = 16384;

struct alignas(8) Range {
  float unit;  // a true value is the stored one times this
  float peak;  // no stored value is larger in magnitude
};

inline Range* as_ranges(float* pairs) { return reinterpret_cast<Range*>(pairs); }
inline const Range* as_ranges(const float* pairs) { return reinterpret_cast<const Range*>(pairs); }

// The unit in which to store true values of at most `bound`. Its reciprocal is finite.
__device__ __forceinline__ float unit_for(float bound) { return fmaxf(bound / kFullScale, 1e-37f); }

// The rows that enter a layer, and the norm of its weights.
struct Inputs {
  const Range* ranges;
  const float* norm;

  // What a sum of the product stands for.
  __device__ __forceinline__ float unit(int64_t row) const {
    return ranges[row].peak > 0 ? ranges[row].unit * (*norm / kFullScale) : 0;
  }
  // No true output is larger in magnitude, before the bias.
  __device__ __forceinline__ float bound(int64_t row) const { return ranges[row].unit * ranges[row].peak * *norm; }
};

__device__ __forceinline__ __half2 remainder_of(float x, float y, __half2 rounded) {
  const float2 kept = __half22float2(rounded);
  return __floats2half2_rn(x - kept.x, y - kept.y);
}

constexpr int kRun = 8;

// Where in a strip of a row a lane's i-th sum belongs, under interleaved weights.
template <class T>
__device__ __forceinline__ T* interleaved(T* strip, int i) {
  return strip + kRun * lane_in_quad() + (i / kRun * kRun * kQuad + i % kRun);
}

struct alignas(16) HalfRun {
  __half2 pairs[kRun / 2];
};

// The load and store intrinsics, which move a run in one instruction, take it as a uint4.
template <class To, class From>
__device__ __forceinline__ To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

}  // namespace d3gu
