// Everything that Python can launch. Python has checked the arguments and allocated outputs and scratch: a launcher
// neither allocates nor waits for the GPU. All matrices are contiguous and row-major, and none is empty.
#pragma once

#include <cstdint>

namespace d3gu {

constexpr int kTileRows = 128;  // rows that a block of either main loop owns
constexpr int kStrip = 64;      // operands' depth and layers' width are multiples of this
constexpr int kWidest = 256;    // spans and per-column vectors are multiples of this, the widest tile

using Half = uint16_t;  // the bits of an fp16 number

// Where and how to launch.
struct Queue {
  int device;
  void* stream;
  int multiprocessors;
  bool hopper;  // which main loop
};

// The caller's own rows.
struct Values {
  const void* data;
  bool is_half;  // else fp32
  int rows, dim;
};

// a [rows, depth] times the transpose of b [cols, depth]. A block takes `span` columns, so that a product with few
// rows still fills the card; each run of `span` columns is a split.
struct Product {
  const Half *a, *b;
  int rows, cols, depth, span;
  const int *live_rows, *live_cols;  // if not null, smaller counts that only the device knows
};

// A rounded squared distance may be off by per_norm * (the row's squared norm) + floor, besides a small relative error.
// It is trusted from `trust` times that upwards.
struct Noise {
  float per_norm, floor, trust;
};

// Rows in the coordinates (x - centre) * scale, rounded to fp16 and padded with zeros to `depth`.
struct Frame {
  const float *centre, *scale;
  int depth;
};

// For each row, its nearest centre, the squared distance to that, and at least how far all the others are.
struct Ranks {
  int64_t* index;
  float *distance, *runner_up;
};

// Centres in fp32, and packed in a frame. The norms are a per-column vector.
struct Centres {
  float* values;
  Half* operand;
  float* norms;
};

// Where Lloyd's algorithm stands. It lives on the device, so that iterations can be queued without waiting for it.
struct Status {
  int iterations, converged;
  int blocked;        // by a cluster with no weight
  int was_converged;  // before this iteration
  int listed;         // centres that this iteration compares with every row
  int exposed;        // rows that it compares with every centre
};

// Throws unless this build has code that the card and its driver can run.
void probe(Queue queue);

// pack.cu
void pack(Queue queue, Values values, Frame frame, Half* operand, float* norms);
void pack_ranged(Queue queue, Values values, const float* centre, int depth, int parts, Half* operand, float* ranges);
// The weights are fp32. `norm` is followed by scratch for each padded output.
void pack_matrix(Queue queue, Values weights, bool transposed, int parts, Half* operand, float* norm);

// nearest.cu. `leaders` is scratch of 16 bytes for each row and split. If there are `row_ids`, the product's row i is
// row row_ids[i] of `rows` and of `ranks`.
void nearest(Queue queue, Product product, Values rows, const int* row_ids, Values centres, const float* row_norms,
             const float* centre_norms, const float* scale, Noise noise, void* leaders, Ranks ranks);

// lloyd.cu
void move_centres(Queue queue, Values means, const float* totals, Frame frame, const float* tolerance, bool allow_empty,
                  int most_listed, int* changed, float* shifts, Centres all, Centres listed, int* listed_ids,
                  Status* status);
void expose_rows(Queue queue, Product product, const float* row_norms, const float* shifts, const int* listed_ids,
                 Ranks challengers, Ranks ranks, Half* exposed, float* exposed_norms, int* exposed_ids, Status* status);

// draw.cu. `sums` is scratch of 1,024 numbers.
void draw(Queue queue, const float* weights, const float* distances, int rows, const float* luck, int count,
          double* sums, int64_t* drawn, float* drawn_distance, float* worth, float* surplus);

// best_seeds.cu. `gains` and `kept` have a place for each group.
void best_seeds(Queue queue, Values candidates, const float* gain, const float* distance, const float* scale,
                int groups, float least_gain, float least_distance, float* gains, int64_t* winners, bool* kept);

// distances.cu
void distances(Queue queue, Values rows, Values centres, const int64_t* index, const float* scale, float* distance);

// gains.cu
void gains(Queue queue, Product product, const float* candidate_norms, const float* limits, const float* weights,
           float* gain_by_split);

// kernel_sums.cu
void kernel_sums(Queue queue, Product product, const float* row_norms, const float* other_norms, const float* sharpness,
                 float* sum_by_split);

// neighbours.cu. The product has one split.
void neighbours(Queue queue, Product product, const float* norms, int64_t* index);

// farthest_first.cu. There are at most 1024 rows.
void farthest_first(Queue queue, const float* between, const float* distances, int rows, const int64_t* stop, int steps,
                    int64_t* order);

// weighted_means.cu. If there are `changed` flags [clusters + 1], `keys` [rows] holds the labels of the call before,
// and only the clusters that are flagged, or have gained or lost a row since, are computed.
int64_t weighted_means_scratch_bytes(Queue queue, int rows, int dim, int clusters);
void weighted_means(Queue queue, Values values, const float* weights, const int64_t* labels, int clusters, int* keys,
                    int* changed, char* scratch, float* means, float* totals);

// layers.cu. A layer's rows come with ranges [rows, 2] and its weights with a norm; layers.cuh defines both,
// and `parts`.
void linear(Queue queue, Product product, const float* ranges, const float* norm, const float* bias, float* out);
void linear_relu(Queue queue, Product product, const float* ranges, const float* norm, const float* bias,
                 const float* largest_bias, int parts, Half* out, float* out_ranges, uint16_t* gates);
void linear_gated(Queue queue, Product product, const float* ranges, const float* norm, const uint16_t* gates,
                  Half* out, float* out_ranges);

// residuals.cu. Logits and residuals are [rows, width], of which `count` columns are in use.
void class_residual(Queue queue, const float* logits, int count, int width, Values features, const float* ranges,
                    const float* norm, const float* weight, const float* bias, Half* residual, float* residual_ranges,
                    float* magnitude, int64_t* label);
void domain_residual(Queue queue, const float* logits, int rows, int count, int width, int first_count, float alpha,
                     Half* residual, float* residual_ranges, float* magnitude);

// gradient_utility.cu
void gradient_utility(Queue queue, Product product, const float* domain_magnitude, const Half* class_gradient,
                      const float* class_ranges, const float* class_magnitude, float* score, float* class_norm,
                      float* cosine);

}  // namespace d3gu
