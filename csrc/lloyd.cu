// The steps of a Lloyd iteration between `weighted_means` and `nearest`. All counts stay on the device, and once the
// run has converged or is blocked, an iteration changes nothing. Launch latency limits both steps.
#include "pack.cuh"

namespace d3gu {
namespace {

// A warp owns a centre.
__global__ void measure_shifts(Rows<float> means, const float* totals, Rows<float> centres, const float* scale,
                               float* shifts, Status* status) {
  const int64_t centre = warp_in_grid();
  if (centre >= means.count) return;
  const float shift = totals[centre] > 0 ? exact_distance(means, centre, centres, centre, *scale) : 0;
  if (lane() == 0) shifts[centre] = shift;
  if (thread_in_grid() == 0) status->was_converged = status->converged;
}

// Every warp counts all centres itself, which costs less than another launch.
struct Census {
  float shift = 0;
  int empty = 0, moved = 0, moved_before = 0;

  __device__ Census(const float* shifts, const float* totals, int centres, int own) {
#pragma unroll 8
    for (int centre = lane(); centre < centres; centre += kWarp) {
      const float one = __ldg(shifts + centre);
      shift += one, empty += __ldg(totals + centre) == 0, moved += one > 0, moved_before += one > 0 && centre < own;
    }
    shift = sum_over<kWarp>(shift), empty = sum_over<kWarp>(empty);
    moved = sum_over<kWarp>(moved), moved_before = sum_over<kWarp>(moved_before);
  }
};

struct Move {
  Rows<float> means;
  const float *totals, *shifts, *tolerance;
  Frame frame;
  bool allow_empty;
  int most_listed;
  Centres all, listed;
  int *changed, *listed_ids;
  Status* status;

  __device__ void copy(Rows<float> from, int centre, const Centres& to, int64_t place) const {
    pack_row(from, centre, frame, to.operand + place * frame.depth, to.norms + place);
    for (int column = lane(); column < from.dim; column += kWarp)
      to.values[place * from.dim + column] = from.at(centre, column);
  }
};

// A warp owns a centre. Those that moved are listed in order; or all are, if more than `most_listed` moved.
__global__ void commit(Move move) {
  const int centres = move.means.count, centre = warp_in_grid();
  if (centre >= centres) return;
  const Census census(move.shifts, move.totals, centres, centre);
  const bool done = move.status->was_converged, blocked = !done && census.empty > 0 && !move.allow_empty;
  const int listed = done || blocked ? 0 : census.moved > move.most_listed ? centres : census.moved;
  if (thread_in_grid() == 0) {
    Status& status = *move.status;
    status.blocked = blocked, status.listed = listed, status.exposed = 0;
    if (!done && !blocked) ++status.iterations, status.converged = census.shift <= *move.tolerance;
  }
  if (done || blocked) return;

  const bool has_mean = move.totals[centre] > 0;
  if (has_mean) move.copy(move.means, centre, move.all, centre);
  if (lane() == 0) move.changed[centre] = 0;
  if (!move.listed_ids) return;
  if (lane() == 0 && centre >= listed) move.listed.norms[centre] = INFINITY;
  if (listed < centres && move.shifts[centre] == 0) return;
  const int place = listed < centres ? census.moved_before : centre;
  move.copy(has_mean ? move.means : Rows<float>{move.all.values, centres, move.means.dim}, centre, move.listed, place);
  if (lane() == 0) move.listed_ids[place] = centre;
}

struct Exposure {
  Product product;  // of all rows with all centres
  const float *row_norms, *shifts;
  const int* listed_ids;
  Ranks challengers, ranks;
  Half* exposed;
  float* exposed_norms;
  int* exposed_ids;
  Status* status;

  // Takes in the row's nearest listed centre, and says whether its own is still sure to be the nearest of all.
  __device__ bool update(int64_t row, bool all_listed) const {
    const int challenger = listed_ids[challengers.index[row]], own = all_listed ? challenger : ranks.index[row];
    const bool holds = challenger == own;
    const float distance = holds ? challengers.distance[row] : shifts[own] > 0 ? INFINITY : ranks.distance[row];
    const float other = holds ? challengers.runner_up[row] : challengers.distance[row];
    const float runner_up = all_listed ? other : fminf(other, ranks.runner_up[row]);
    ranks.index[row] = own, ranks.distance[row] = distance, ranks.runner_up[row] = runner_up;
    return all_listed || distance < runner_up;
  }
};

// A lane owns a row, and its warp copies the exposed ones. Their order varies from run to run, but no result does.
__global__ void expose(Exposure at) {
  const int64_t own = thread_in_grid();
  const int listed = at.status->listed, depth = at.product.depth;
  const bool is_exposed = listed > 0 && own < at.product.rows && !at.update(own, listed == at.product.cols);
  unsigned waiting = __ballot_sync(kAllLanes, is_exposed);
  if (!waiting) return;
  int64_t place = __shfl_sync(kAllLanes, lane() == 0 ? atomicAdd(&at.status->exposed, __popc(waiting)) : 0, 0);
  for (; waiting; waiting &= waiting - 1, ++place) {
    const int64_t row = own - lane() + __ffs(waiting) - 1;
    const auto* from = reinterpret_cast<const uint4*>(at.product.a + row * depth);
    auto* to = reinterpret_cast<uint4*>(at.exposed + place * depth);
    for (int chunk = lane(); chunk < depth / 8; chunk += kWarp) to[chunk] = __ldg(from + chunk);
    if (row == own) at.exposed_norms[place] = at.row_norms[row], at.exposed_ids[place] = row;
  }
}

}  // namespace

void move_centres(Queue queue, Values values, const float* totals, Frame frame, const float* tolerance,
                  bool allow_empty, int most_listed, int* changed, float* shifts, Centres all, Centres listed,
                  int* listed_ids, Status* status) {
  const Rows<float> means{static_cast<const float*>(values.data), values.rows, values.dim};
  const Rows<float> centres{all.values, values.rows, values.dim};
  launch(queue, measure_shifts, grid_of_warps(means.count), means, totals, centres, frame.scale, shifts, status);
  launch(queue, commit, grid_of_warps(means.count),
         Move{means, totals, shifts, tolerance, frame, allow_empty, most_listed, all, listed, changed, listed_ids,
              status});
}

void expose_rows(Queue queue, Product product, const float* row_norms, const float* shifts, const int* listed_ids,
                 Ranks challengers, Ranks ranks, Half* exposed, float* exposed_norms, int* exposed_ids,
                 Status* status) {
  launch(queue, expose, grid_of_threads(product.rows),
         Exposure{product, row_norms, shifts, listed_ids, challengers, ranks, exposed, exposed_norms, exposed_ids,
                  status});
}

}  // namespace d3gu
