// The weighted mean of each cluster.
//
// Rows are sorted by cluster, and each is cut into pieces of equal length, so that one huge cluster keeps the card as
// busy as many small ones. A warp sums 128 columns of one piece; a second kernel adds each cluster's pieces in order.
// Every sum has a fixed order, so the same input gives the same bits. Memory bandwidth limits it, which leaves time for
// fp64 sums.
#include <algorithm>
#include <bit>
#include <utility>

#include "hardware/sort.cuh"
#include "values.cuh"

namespace d3gu {
namespace {

constexpr int kColumnsPerLane = 4, kColumnsPerWarp = kColumnsPerLane * kWarp;

struct Pieces {
  const int* offsets;  // [clusters + 1], into the sorted rows
  const int* changed;
  int clusters, length, dim;
  double* sums;  // [pieces, dim + 1]; the last column is the weight

  // Leaves each cluster room for its pieces, and at most one to spare, without a prefix sum.
  __device__ int first_of(int cluster) const { return offsets[cluster] / length + cluster; }

  __device__ int cluster_of(int piece) const {
    int low = 0, high = clusters;
    while (high - low > 1) {
      const int middle = low + (high - low) / 2;
      (first_of(middle) <= piece ? low : high) = middle;
    }
    return low;
  }

  __device__ bool is_wanted(int cluster) const { return !changed || changed[cluster]; }
  __device__ double* row(int64_t piece) const { return sums + piece * (dim + 1); }
  __host__ __device__ int warps_per_row() const { return ceil_div(dim, kColumnsPerWarp); }
};

__global__ void make_keys(const int64_t* labels, int rows, int* keys, int* changed, int* numbers) {
  const int64_t row = thread_in_grid();
  if (row >= rows) return;
  const int label = labels[row];
  if (changed && keys[row] != label) changed[keys[row]] = changed[label] = 1;
  keys[row] = label, numbers[row] = row;
}

__global__ void find_offsets(const int* sorted_keys, int rows, int clusters, int* offsets) {
  const int64_t cluster = thread_in_grid();
  if (cluster > clusters) return;
  int low = 0, high = rows;
  while (low < high) {
    const int middle = low + (high - low) / 2;
    sorted_keys[middle] < cluster ? low = middle + 1 : high = middle;
  }
  offsets[cluster] = low;
}

template <class T>
__global__ void sum_pieces(Rows<T> rows, const float* weights, const int* order, Pieces pieces) {
  const int piece = warp_in_grid() / pieces.warps_per_row(), cluster = pieces.cluster_of(piece);
  const int first_column = warp_in_grid() % pieces.warps_per_row() * kColumnsPerWarp + lane();
  const int64_t begin = pieces.offsets[cluster] + int64_t(piece - pieces.first_of(cluster)) * pieces.length;
  const int64_t end = min(begin + pieces.length, int64_t(pieces.offsets[cluster + 1]));
  if (begin < pieces.offsets[cluster] || begin >= end) return;  // a spare piece
  if (!pieces.is_wanted(cluster)) return;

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
  const int64_t element = thread_in_grid(), cluster = element / pieces.dim;
  if (cluster >= pieces.clusters || !pieces.is_wanted(cluster)) return;
  const int column = element % pieces.dim, first = pieces.first_of(cluster);
  const int count = ceil_div(pieces.offsets[cluster + 1] - pieces.offsets[cluster], pieces.length);
  double sum = 0, total = 0;
#pragma unroll 8
  for (int piece = first; piece < first + count; ++piece)
    sum += pieces.row(piece)[column], total += pieces.row(piece)[pieces.dim];
  means[element] = total > 0 ? sum / total : 0;
  if (column == 0) totals[cluster] = total;
}

// Where each part of the scratch starts, in bytes.
struct Layout {
  int piece_rows, piece_count, key_bits;
  int64_t numbers, sorted_keys, order, offsets, sums, sorting, bytes = 0;

  Layout(const Queue& queue, int rows, int dim, int clusters)
      : piece_rows(std::max<int>(32, ceil_div(rows, 4096))),
        piece_count(rows / piece_rows + clusters),
        key_bits(std::bit_width(unsigned(clusters - 1) | 1)) {
    const auto take = [this](int64_t size) { return std::exchange(bytes, bytes + round_up(size, 256)); };
    for (int64_t* part : {&numbers, &sorted_keys, &order}) *part = take(sizeof(int) * rows);
    offsets = take(sizeof(int) * (clusters + 1));
    sums = take(sizeof(double) * piece_count * (dim + 1));
    sorting = take(sort_scratch_bytes(queue, rows, key_bits));
  }
};

}  // namespace

int64_t weighted_means_scratch_bytes(Queue queue, int rows, int dim, int clusters) {
  return Layout(queue, rows, dim, clusters).bytes;
}

void weighted_means(Queue queue, Values values, const float* weights, const int64_t* labels, int clusters, int* keys,
                    int* changed, char* scratch, float* means, float* totals) {
  const Layout layout(queue, values.rows, values.dim, clusters);
  const auto integers = [scratch](int64_t start) { return reinterpret_cast<int*>(scratch + start); };
  int *numbers = integers(layout.numbers), *sorted_keys = integers(layout.sorted_keys);
  int *order = integers(layout.order), *offsets = integers(layout.offsets);
  launch(queue, make_keys, grid_of_threads(values.rows), labels, values.rows, keys, changed, numbers);
  sort_pairs(queue, {keys, sorted_keys, numbers, order, values.rows, layout.key_bits}, scratch + layout.sorting,
             layout.bytes - layout.sorting);
  launch(queue, find_offsets, grid_of_threads(clusters + 1), sorted_keys, values.rows, clusters, offsets);

  auto* sums = reinterpret_cast<double*>(scratch + layout.sums);
  const Pieces pieces{offsets, changed, clusters, layout.piece_rows, values.dim, sums};
  const Grid grid = grid_of_warps(int64_t(layout.piece_count) * pieces.warps_per_row());
  with_rows(values, [&]<class T>(Rows<T> rows) { launch(queue, sum_pieces<T>, grid, rows, weights, order, pieces); });
  launch(queue, join_pieces, grid_of_threads(int64_t(clusters) * values.dim), pieces, means, totals);
}

}  // namespace d3gu
