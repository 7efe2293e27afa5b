// For each row, the sum over all columns of a Gaussian kernel of their distance, as an epilogue.
#include "main_loop/multiply.cuh"

namespace d3gu {
namespace {

struct KernelSums {
  const float *row_norms, *other_norms;  // the latter infinite in the overhang
  const float* sharpness;                // the kernel is exp(-sharpness * squared distance)
  SplitSums out;

  struct Row {
    float norm, rate, sum;
  };

  __device__ __forceinline__ Row open(Place at) const { return {__ldg(row_norms + at.row), -__ldg(sharpness), 0}; }

  __device__ __forceinline__ PerColumn load(int col) const { return PerColumn(other_norms + col); }

  __device__ __forceinline__ void add(Row& row, Place, const PerColumn& norms, int, const Strip& strip) const {
    float sum = 0;  // apart, so that less is rounded away against a long sum
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      sum += __expf(row.rate * fmaxf(fmaf(-2, strip[i], norms.values[i]) + row.norm, 0));
    row.sum += sum;
  }

  __device__ __forceinline__ void close(Row& row, Place at, int split) const { out.store(row.sum, at, split); }
};

}  // namespace

void kernel_sums(Queue queue, Product product, const float* row_norms, const float* other_norms, const float* sharpness,
                 float* sum_by_split) {
  multiply(queue, product, KernelSums{row_norms, other_norms, sharpness, {sum_by_split, product.rows}});
}

}  // namespace d3gu
