// How much each candidate centre would lower the weighted inertia of the judging rows, as an epilogue.
// Candidates are the product's rows and judges its columns.
#include "main_loop/multiply.cuh"

namespace d3gu {
namespace {

struct Gains {
  const float* candidate_norms;
  const float* limits;   // a judge's present squared distance, less its squared norm
  const float* weights;  // zero in the overhang
  SplitSums out;

  struct Row {
    float norm, gain;
  };
  struct Columns {
    PerColumn limits, weights;
  };

  __device__ __forceinline__ Row open(Place at) const { return {__ldg(candidate_norms + at.row), 0}; }

  __device__ __forceinline__ Columns load(int col) const { return {PerColumn(limits + col), PerColumn(weights + col)}; }

  __device__ __forceinline__ void add(Row& row, Place, const Columns& judges, int, const Strip& strip) const {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      row.gain += judges.weights.values[i] * fmaxf(fmaf(2, strip[i], judges.limits.values[i]) - row.norm, 0);
  }

  __device__ __forceinline__ void close(Row& row, Place at, int split) const { out.store(row.gain, at, split); }
};

}  // namespace

void gains(Queue queue, Product product, const float* candidate_norms, const float* limits, const float* weights,
           float* gain_by_split) {
  multiply(queue, product, Gains{candidate_norms, limits, weights, {gain_by_split, product.rows}});
}

}  // namespace d3gu
