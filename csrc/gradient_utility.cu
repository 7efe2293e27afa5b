// The discriminator's last backward step, whose result is the domain gradient, with the utility as its epilogue.
// That gradient meets the class gradient in registers and is never stored.
#include "layers.cuh"
#include "main_loop/multiply.cuh"

namespace d3gu {
namespace {

struct Utility {
  const float* domain_magnitude;
  const Half* class_gradient;  // [rows, width]
  const Range* class_ranges;
  const float* class_magnitude;
  float *score, *class_norm, *cosine;
  int width;

  struct Row {
    float class_squares, domain_squares, dot;
  };

  __device__ __forceinline__ Row open(Place) const { return {}; }

  __device__ __forceinline__ NoColumns load(int) const { return {}; }

  __device__ __forceinline__ void add(Row& row, Place at, NoColumns, int col, const Strip& domain) const {
    const Half* gradient = class_gradient + at.row * width + col;
#pragma unroll
    for (int first = 0; first < kPerLane; first += kRun) {
      const auto* source = reinterpret_cast<const uint4*>(interleaved(gradient, first));
      const auto run = bits_as<HalfRun>(col < width ? __ldg(source) : uint4{});
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const float2 pair = __half22float2(run.pairs[i / 2]);
        const float of_class = i % 2 ? pair.y : pair.x, of_domain = domain[first + i];
        row.class_squares += of_class * of_class;
        row.domain_squares += of_domain * of_domain;
        row.dot += of_class * of_domain;
      }
    }
  }

  __device__ __forceinline__ void close(Row& row, Place at, int) const {
    const float class_length = sqrtf(sum_over<kQuad>(row.class_squares));
    const float domain_length = sqrtf(sum_over<kQuad>(row.domain_squares));
    const float dot = sum_over<kQuad>(row.dot);
    if (!at.live || lane_in_quad() != 0) return;
    const float norm = class_length * class_ranges[at.row].unit * class_magnitude[at.row];
    const bool has_angle = norm > 0 && domain_length > 0 && domain_magnitude[at.row] > 0;
    const float agreement = has_angle ? fminf(fmaxf(dot / class_length / domain_length, -1), 1) : 0;
    score[at.row] = norm * (1 + agreement), class_norm[at.row] = norm, cosine[at.row] = agreement;
  }
};

}  // namespace

void gradient_utility(Queue queue, Product product, const float* domain_magnitude, const Half* class_gradient,
                      const float* class_ranges, const float* class_magnitude, float* score, float* class_norm,
                      float* cosine) {
  multiply(queue, product,
           Utility{domain_magnitude, class_gradient, as_ranges(class_ranges), class_magnitude, score, class_norm,
                   cosine, product.cols});
}

}  // namespace d3gu
