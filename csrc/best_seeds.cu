// The best candidate of each group, and which of those winners are worth keeping. Candidate i is in group i % groups.
// Launch latency limits it. Ties go to the lowest index.
#include "values.cuh"

namespace d3gu {
namespace {

constexpr int kRivalsPerWarp = 8;

// A thread owns a group.
__global__ void find_winners(const float* gain, const float* distance, int candidates, int groups, float* gains,
                             int64_t* winners, bool* kept) {
  const int64_t group = thread_in_grid();
  if (group >= groups) return;
  int winner = group;
  for (int candidate = group + groups; candidate < candidates; candidate += groups)
    if (gain[candidate] > gain[winner]) winner = candidate;
  gains[group] = gain[winner], winners[group] = winner, kept[group] = distance[winner] > 0;
}

// A warp sets one winner against a few others. Any warp may drop it.
template <class T>
__global__ void drop_winners(Rows<T> candidates, const float* distance, const float* scale, int groups,
                             float least_gain, float least_distance, const float* gains, const int64_t* winners,
                             bool* kept) {
  const int group = warp_in_grid() % groups, first = warp_in_grid() / groups * kRivalsPerWarp;
  const float gain = gains[group], limit = least_distance * distance[winners[group]];
  bool dropped = false;
  if (first == 0) {
    float sum = 0, best = -INFINITY;
    for (int other = lane(); other < groups; other += kWarp) sum += gains[other], best = fmaxf(best, gains[other]);
    dropped = gain < fminf(least_gain * sum_over<kWarp>(sum) / groups, max_over<kWarp>(best));
  }
  for (int other = first; other < min(first + kRivalsPerWarp, groups) && !dropped; ++other)
    if (gains[other] > gain || (gains[other] == gain && other < group))
      dropped = exact_distance(candidates, winners[group], candidates, winners[other], *scale) <= limit;
  if (dropped && lane() == 0) kept[group] = false;
}

}  // namespace

void best_seeds(Queue queue, Values candidates, const float* gain, const float* distance, const float* scale,
                int groups, float least_gain, float least_distance, float* gains, int64_t* winners, bool* kept) {
  launch(queue, find_winners, grid_of_threads(groups), gain, distance, candidates.rows, groups, gains, winners, kept);
  with_rows(candidates, [&]<class T>(Rows<T> rows) {
    launch(queue, drop_winners<T>, grid_of_warps(groups * ceil_div(groups, kRivalsPerWarp)), rows, distance, scale,
           groups, least_gain, least_distance, gains, winners, kept);
  });
}

}  // namespace d3gu
