// From logits to the residual 1_target - softmax, where each head's backward pass starts. A warp owns a row.
//
// A residual is stored as a direction, whose target entry is 1, and a magnitude, which is the sum of the other
// probabilities. So a confident row neither cancels nor vanishes in fp16. Ties go to the lowest class.
#include "layers.cuh"
#include "values.cuh"

namespace d3gu {
namespace {

// The softmax over logits[target] and logits[begin, end), seen from the target.
struct Others {
  float largest = -INFINITY, sum = 0, probability = 0;

  __device__ Others(const float* logits, int target, int begin, int end) {
    if (begin == end) return;
    for (int i = begin + lane(); i < end; i += kWarp)
      if (i != target) largest = fmaxf(largest, logits[i]);
    largest = max_over<kWarp>(largest);
    for (int i = begin + lane(); i < end; i += kWarp)
      if (i != target) sum += __expf(logits[i] - largest);
    sum = sum_over<kWarp>(sum);
    probability = sum / (sum + expf(logits[target] - largest));
  }

  // The part of `probability` that one of them has.
  __device__ float share(float logit) const { return __fdividef(__expf(logit - largest), sum); }
};

struct Residuals {
  Half* directions;
  Range* ranges;
  float* magnitudes;
  int count, width;

  template <class Direction>
  __device__ void store(int64_t row, float magnitude, Direction direction) const {
    const auto stored = [&](int i) { return i < count ? direction(i) * kFullScale : 0.f; };
    for (int i = 2 * lane(); i < width; i += 2 * kWarp)
      *reinterpret_cast<__half2*>(directions + row * width + i) = __floats2half2_rn(stored(i), stored(i + 1));
    if (lane() == 0) ranges[row] = {1 / kFullScale, kFullScale}, magnitudes[row] = magnitude;
  }
};

// The classifier as the caller gave it.
template <class T>
struct Classifier {
  Rows<T> features;
  const float *weight, *bias;

  __device__ double exact_logit(int64_t row, int64_t label) const {
    double sum = 0;
#pragma unroll 4
    for (int column = lane(); column < features.dim; column += kWarp)
      sum += double(features.at(row, column)) * __ldg(weight + label * features.dim + column);
    return sum_over<kWarp>(sum) + bias[label];
  }

  // The class of the largest logit. If rounding leaves several in doubt, those are computed again in fp64.
  __device__ int predict(int64_t row, const float* logits, int count, float bound) const {
    float largest = -INFINITY;
    for (int i = lane(); i < count; i += kWarp) largest = fmaxf(largest, logits[i]);
    largest = max_over<kWarp>(largest);
    // Two logits, each a sum of products of two fp16 numbers, with room for the fp32 sum and the bias.
    const float least = largest - 4.25f * 0x1p-11f * bound - 0x1p-21f * fabsf(largest);

    int label = -1;
    double best = NAN;  // not computed until there is a rival
    for (int first = 0; first < count; first += kWarp) {
      const bool close = first + lane() < count && logits[first + lane()] >= least;
      for (unsigned waiting = __ballot_sync(kAllLanes, close); waiting; waiting &= waiting - 1) {
        const int rival = first + __ffs(waiting) - 1;
        if (label < 0) {
          label = rival;
          continue;
        }
        if (best != best) best = exact_logit(row, label);
        const double logit = exact_logit(row, rival);
        if (logit > best) best = logit, label = rival;
      }
    }
    return max(label, 0);
  }
};

template <class T>
__global__ void towards_prediction(const float* all_logits, Classifier<T> classifier, Inputs inputs,
                                   Residuals residuals, int64_t* labels) {
  const int64_t row = warp_in_grid();
  if (row >= classifier.features.count) return;
  const float* logits = all_logits + row * residuals.width;
  const int label = classifier.predict(row, logits, residuals.count, inputs.bound(row));
  const Others others(logits, label, 0, residuals.count);
  residuals.store(row, others.probability, [&](int i) { return i == label ? 1 : -others.share(logits[i]); });
  if (lane() == 0) labels[row] = label;
}

// Logit 0 is the source. It shares one softmax with the logits below `first_count`, and another, of weight alpha,
// with the rest, if there are any.
__global__ void towards_source(const float* all_logits, int rows, int first_count, float alpha, Residuals residuals) {
  const int64_t row = warp_in_grid();
  if (row >= rows) return;
  const float* logits = all_logits + row * residuals.width;
  const Others first(logits, 0, 1, first_count), second(logits, 0, first_count, residuals.count);
  const float magnitude = first.probability + alpha * second.probability;
  const float first_part = magnitude > 0 ? first.probability / magnitude : 1;
  const float second_part = magnitude > 0 ? alpha * second.probability / magnitude : 0;
  residuals.store(row, magnitude, [&](int i) {
    if (i == 0) return 1.f;
    return i < first_count ? -first_part * first.share(logits[i]) : -second_part * second.share(logits[i]);
  });
}

}  // namespace

void class_residual(Queue queue, const float* logits, int count, int width, Values features, const float* ranges,
                    const float* norm, const float* weight, const float* bias, Half* residual, float* residual_ranges,
                    float* magnitude, int64_t* label) {
  const Residuals residuals{residual, as_ranges(residual_ranges), magnitude, count, width};
  with_rows(features, [&]<class T>(Rows<T> rows) {
    launch(queue, towards_prediction<T>, grid_of_warps(rows.count), logits, Classifier<T>{rows, weight, bias},
           Inputs{as_ranges(ranges), norm}, residuals, label);
  });
}

void domain_residual(Queue queue, const float* logits, int rows, int count, int width, int first_count, float alpha,
                     Half* residual, float* residual_ranges, float* magnitude) {
  const Residuals residuals{residual, as_ranges(residual_ranges), magnitude, count, width};
  launch(queue, towards_source, grid_of_warps(rows), logits, rows, first_count, alpha, residuals);
}

}  // namespace d3gu
