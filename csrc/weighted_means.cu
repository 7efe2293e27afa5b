// The weighted mean of each cluster, from rows sorted by cluster.
//
// A cluster is cut into pieces of equal length, so that one huge cluster keeps the card as busy as many small ones.
// A warp sums 128 columns of one piece; a second kernel adds each cluster's pieces in order. Every sum has a fixed
// order, so the same input gives the same bits. Memory bandwidth limits it, which leaves time for fp64 sums.
#include "values.cuh"

namespace d3gu {
namespace {

constexpr int kColumnsPerLane = 4, kColumnsPerWarp = kColumnsPerLane * kWarp;

struct Pieces {
  const int64_t* offsets;  // [clusters + 1], into the sorted rows
  int clusters, length, dim;
  double* sums;  // [pieces, dim + 1]; the last column is the weight

  // Leaves each cluster room for its pieces, and at most one to spare, without a prefix sum.
  __device__ int first_of(int cluster) const { return int(offsets[cluster]) / length + cluster; }

  __device__ int cluster_of(int piece) const {
    int low = 0, high = clusters;
    while (high - low > 1) {
      const int middle = low + (high - low) / 2;
      (first_of(middle) <= piece ? low : high) = middle;
    }
    return low;
  }

  __device__ double* row(int64_t piece) const { return sums + piece * (dim + 1); }
  __host__ __device__ int warps_per_row() const { return ceil_div(dim, kColumnsPerWarp); }
};

template <class T>
__global__ void sum_pieces(Rows<T> rows, const float* weights, const int64_t* order, Pieces pieces) {
  const int piece = warp_in_grid() / pieces.warps_per_row(), cluster = pieces.cluster_of(piece);
  const int first_column = warp_in_grid() % pieces.warps_per_row() * kColumnsPerWarp + lane();
  const int64_t begin = pieces.offsets[cluster] + int64_t(piece - pieces.first_of(cluster)) * pieces.length;
  const int64_t end = min(begin + pieces.length, pieces.offsets[cluster + 1]);
  if (begin < pieces.offsets[cluster] || begin >= end) return;  // a spare piece

  double sums[kColumnsPerLane] = {}, total = 0;
#pragma unroll 8
  for (int64_t position = begin; position < end; ++position) {
    const int64_t row = __ldg(order + position);
    const double weight = __ldg(weights + row);
    total += weight;
#pragma unroll
    for (int i = 0; i < kColumnsPerLane; ++i)
      sums[i] += weight * rows.at(row, min(first_column + i * kWarp, rows.dim - 1));
  }
#pragma unroll
  for (int i = 0; i < kColumnsPerLane; ++i)
    if (first_column + i * kWarp < rows.dim) pieces.row(piece)[first_column + i * kWarp] = sums[i];
  if (first_column == 0) pieces.row(piece)[rows.dim] = total;
}

__global__ void join_pieces(Pieces pieces, float* means, float* totals) {
  const int64_t element = warp_in_grid() * kWarp + lane(), cluster = element / pieces.dim;
  if (cluster >= pieces.clusters) return;
  const int column = element % pieces.dim, first = pieces.first_of(cluster);
  const int count = ceil_div(pieces.offsets[cluster + 1] - pieces.offsets[cluster], pieces.length);
  double sum = 0, total = 0;
#pragma unroll 8
  for (int piece = first; piece < first + count; ++piece)
    sum += pieces.row(piece)[column], total += pieces.row(piece)[pieces.dim];
  means[element] = total > 0 ? sum / total : 0;
  if (column == 0) totals[cluster] = total;
}

}  // namespace

void weighted_means(Queue queue, Values values, const float* weights, const int64_t* order, const int64_t* offsets,
                    int clusters, int piece_rows, double* sums, float* means, float* totals) {
  const Pieces pieces{offsets, clusters, piece_rows, values.dim, sums};
  const int64_t piece_count = values.rows / piece_rows + clusters;
  with_rows(values, [&]<class T>(Rows<T> rows) {
    launch(queue, sum_pieces<T>, grid_of_warps(piece_count * pieces.warps_per_row()), rows, weights, order, pieces);
  });
  launch(queue, join_pieces, grid_of_warps(ceil_div(int64_t(clusters) * values.dim, kWarp)), pieces, means, totals);
}

}  // namespace d3gu
