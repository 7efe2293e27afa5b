// The nearest centre of each row, in two kernels. The first is an epilogue that ranks the centres by the score
// |c|^2 - 2 x.c of the rounded operands. The second settles, from the caller's own values, the rows that lie too close
// to a centre for that score to be trusted. Ties go to the lowest index, and a centre of infinite norm is never chosen.
#include <algorithm>

#include "main_loop/multiply.cuh"
#include "values.cuh"

namespace d3gu {
namespace {

// The outcome of ranking some of the centres for one row.
struct alignas(16) Leader {
  float score, runner_up;
  int index;
  uint32_t close_strips;  // covers every centre whose score is within the margin of the best

  __device__ __forceinline__ void merge(const Leader& other) {
    runner_up = fminf(fminf(runner_up, other.runner_up), fmaxf(score, other.score));
    index = other.score == score ? min(index, other.index) : other.score < score ? other.index : index;
    score = fminf(score, other.score);
  }
};

__device__ __forceinline__ float score_of(float dot, float norm) { return fmaf(-2, dot, norm); }

__device__ __forceinline__ uint32_t strip_bit(int col) { return 1u << (col / kStrip % 32); }

struct Ranking {
  Product product;
  const float *row_norms, *centre_norms;
  Noise noise;
  Leader* leaders;  // [splits, capacity]
  int capacity;

  __device__ __forceinline__ float noise_of(int64_t row) const {
    return noise.per_norm * __ldg(row_norms + row) + noise.floor;
  }

  // Each of two scores may be off by the noise.
  __device__ __forceinline__ float margin_of(int64_t row) const { return 2 * noise_of(row); }

  // Only the minimum of each group of sums is compared. The best group is kept whole and searched once, at the end,
  // which takes fewer instructions than tracking an index and gives the runner-up as well.
  static constexpr int kGroup = kPerLane / 2;

  struct Row {
    Leader leader;  // among the groups' minima; its index is a group's first column
    float best_group[kGroup];
    float margin;
  };

  __device__ __forceinline__ Row open(Place at) const { return {{INFINITY, INFINITY, -1, 0}, {}, margin_of(at.row)}; }

  __device__ __forceinline__ PerColumn load(int col) const { return PerColumn(centre_norms + col); }

  __device__ __forceinline__ void add(Row& row, Place, const PerColumn& norms, int col, const Strip& strip) const {
    Leader& leader = row.leader;
    const float best_before = leader.score;
    float least_of_strip = INFINITY;
#pragma unroll
    for (int first = 0; first < kPerLane; first += kGroup) {
      float least = score_of(strip[first], norms.values[first]);
#pragma unroll
      for (int i = first + 1; i < first + kGroup; ++i) least = fminf(least, score_of(strip[i], norms.values[i]));
      const bool better = least < leader.score;
#pragma unroll
      for (int i = 0; i < kGroup; ++i) row.best_group[i] = better ? strip[first + i] : row.best_group[i];
      leader.index = better ? col + first * kQuad : leader.index;
      leader.runner_up = fminf(leader.runner_up, fmaxf(leader.score, least));
      leader.score = fminf(leader.score, least);
      least_of_strip = first == 0 ? least : fminf(least_of_strip, least);
    }
    if (least_of_strip + row.margin < best_before) leader.close_strips = 0;
    if (least_of_strip <= best_before + row.margin) leader.close_strips |= strip_bit(col);
  }

  __device__ __forceinline__ void close(Row& row, Place at, int split) const {
    Leader leader{INFINITY, row.leader.runner_up, 0, 0};
    if (row.leader.index >= 0) {  // else the lane met only centres of infinite norm
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const int centre = row.leader.index + column_of(i);
        leader.merge({score_of(row.best_group[i], __ldg(centre_norms + centre)), INFINITY, centre, 0});
      }
    }
#pragma unroll
    for (int other = 1; other < kQuad; other *= 2)
      leader.merge({__shfl_xor_sync(kAllLanes, leader.score, other),
                    __shfl_xor_sync(kAllLanes, leader.runner_up, other),
                    __shfl_xor_sync(kAllLanes, leader.index, other), 0});
    leader.close_strips = row.leader.score <= leader.score + row.margin ? row.leader.close_strips : 0;
#pragma unroll
    for (int other = 1; other < kQuad; other *= 2)
      leader.close_strips |= __shfl_xor_sync(kAllLanes, leader.close_strips, other);
    if (at.live && lane_in_quad() == 0) leaders[int64_t(split) * capacity + at.row] = leader;
  }

  __device__ Leader leader_in(int split, int64_t row) const { return leaders[int64_t(split) * capacity + row]; }

  __device__ Leader leader_of(int64_t row) const {
    Leader leader = leader_in(0, row);
    for (int split = 1; split < split_count(product); ++split) leader.merge(leader_in(split, row));
    return leader;
  }
};

struct Choice {
  int index;
  float distance, runner_up;
};

// A whole warp measures every centre that might be the row's nearest.
template <class Measure>
__device__ Choice settle_row(const Ranking& ranking, int64_t row, Measure measure) {
  const Leader leader = ranking.leader_of(row);
  const float limit = leader.score + ranking.margin_of(row);
  if (leader.runner_up > limit)
    return {leader.index, measure(leader.index), leader.runner_up + ranking.row_norms[row] - ranking.noise_of(row)};

  Choice choice{leader.index, INFINITY, 0};
  for (int split = 0; split < split_count(ranking.product); ++split) {
    const Leader local = ranking.leader_in(split, row);
    if (local.score > limit) continue;
    const int first = split * ranking.product.span, end = min(first + ranking.product.span, ranking.product.cols);
    for (int strip = first; strip < end; strip += kStrip) {
      if (!(local.close_strips & strip_bit(strip))) continue;
      for (int centre = strip; centre < strip + kStrip; ++centre) {
        if (ranking.centre_norms[centre] == INFINITY) continue;
        const float distance = measure(centre);
        if (distance == 0) return {centre, 0, 0};
        if (distance < choice.distance) choice = {centre, distance, distance};
      }
    }
  }
  return choice;
}

// A warp owns `batch` rows. Each lane looks at one, and then all lanes work on each doubtful one in turn.
template <class R, class C>
__global__ void settle(Ranking ranking, Rows<R> rows, const int* row_ids, Rows<C> centres, const float* scale,
                       int batch, Ranks ranks) {
  ranking.product = live_part(ranking.product);
  const auto id_of = [row_ids](int64_t row) { return row_ids ? row_ids[row] : row; };
  const int64_t first = warp_in_grid() * batch, own = first + lane();
  const bool live = lane() < batch && own < ranking.product.rows && ranking.product.cols > 0;
  Choice choice{};
  bool doubtful = false;
  if (live) {
    const Leader leader = ranking.leader_of(own);
    choice = {leader.index, leader.score + ranking.row_norms[own], leader.runner_up + ranking.row_norms[own]};
    doubtful = choice.distance < ranking.noise.trust * ranking.noise_of(own);
  }
  for (unsigned waiting = __ballot_sync(kAllLanes, doubtful); waiting; waiting &= waiting - 1) {
    const int64_t row = first + __ffs(waiting) - 1, id = id_of(row);
    const Choice settled =
        settle_row(ranking, row, [&](int centre) { return exact_distance(rows, id, centres, centre, *scale); });
    if (row == own) choice = settled;
  }
  if (!live) return;
  const int64_t id = id_of(own);
  ranks.index[id] = choice.index;
  ranks.distance[id] = choice.distance;
  ranks.runner_up[id] = fmaxf(choice.runner_up, choice.distance);
}

}  // namespace

void nearest(Queue queue, Product product, Values rows, const int* row_ids, Values centres, const float* row_norms,
             const float* centre_norms, const float* scale, Noise noise, void* leaders, Ranks ranks) {
  const Ranking ranking{product, row_norms, centre_norms, noise, static_cast<Leader*>(leaders), product.rows};
  multiply(queue, product, ranking);

  const int batch = std::clamp(product.rows / (kWarp * queue.multiprocessors), 1, kWarp);  // enough warps for the card
  with_rows(rows, [&]<class R>(Rows<R> from) {
    with_rows(centres, [&]<class C>(Rows<C> to) {
      launch(queue, settle<R, C>, grid_of_warps(ceil_div(product.rows, batch)), ranking, from, row_ids, to, scale,
             batch, ranks);
    });
  });
}

}  // namespace d3gu
