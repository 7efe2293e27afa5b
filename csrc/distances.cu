// The squared distance from each row to one given centre. A warp owns a row. Memory bandwidth limits it.
// The simplest primitive, and so the one to copy for a new one.
#include "values.cuh"

namespace d3gu {
namespace {

template <class R, class C>
__global__ void measure(Rows<R> rows, Rows<C> centres, const int64_t* index, const float* scale, float* distance) {
  const int64_t row = warp_in_grid();
  if (row >= rows.count) return;
  const float squared = exact_distance(rows, row, centres, index[row], *scale);
  if (lane() == 0) distance[row] = squared;
}

}  // namespace

void distances(Queue queue, Values rows, Values centres, const int64_t* index, const float* scale, float* distance) {
  with_rows(rows, [&]<class R>(Rows<R> from) {
    with_rows(centres, [&]<class C>(Rows<C> to) {
      launch(queue, measure<R, C>, grid_of_warps(from.count), from, to, index, scale, distance);
    });
  });
}

}  // namespace d3gu
