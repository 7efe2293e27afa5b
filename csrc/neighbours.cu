// The 16 nearest columns of each row by the score |c|^2 - 2 x.c, in no order, as an epilogue.
//
// The lanes of a row's quad keep four each. A strip costs one minimum unless it holds a column that beats the worst
// of them, which soon becomes rare. Ties go to the lowest index.
#include "main_loop/multiply.cuh"

namespace d3gu {
namespace {

constexpr int kKeptPerLane = 4;

struct Ranked {
  float score;
  int index;

  __device__ __forceinline__ bool before(const Ranked& other) const {
    return (score < other.score) | ((score == other.score) & (index < other.index));
  }

  __device__ __forceinline__ Ranked of_lane(int other) const {
    return {__shfl_xor_sync(kAllLanes, score, other), __shfl_xor_sync(kAllLanes, index, other)};
  }
};

// The first, or the last, of what the quad's lanes offer.
template <bool kFirst>
__device__ __forceinline__ Ranked extreme_of_quad(Ranked own) {
#pragma unroll
  for (int other = 1; other < kQuad; other *= 2) {
    const Ranked offer = own.of_lane(other);
    if (offer.before(own) == kFirst) own = offer;
  }
  return own;
}

struct Neighbours {
  const float* norms;  // infinite in the overhang
  int64_t* index;      // [rows, 16]; negative where there are fewer columns

  struct Row {
    Ranked kept[kKeptPerLane];
    float worst;
  };

  __device__ __forceinline__ Row open(Place) const {
    Row row{{}, INFINITY};
#pragma unroll
    for (int i = 0; i < kKeptPerLane; ++i) row.kept[i] = {INFINITY, -1 - i - kKeptPerLane * lane_in_quad()};
    return row;
  }

  __device__ __forceinline__ PerColumn load(int col) const { return PerColumn(norms + col); }

  __device__ __forceinline__ static Ranked last_of(const Row& row) {
    Ranked last = row.kept[0];
#pragma unroll
    for (const Ranked& kept : row.kept)
      if (last.before(kept)) last = kept;
    return extreme_of_quad<false>(last);
  }

  __device__ __forceinline__ void add(Row& row, Place, const PerColumn& columns, int col, const Strip& strip) const {
    const auto score = [&](int i) { return fmaf(-2, strip[i], columns.values[i]); };
    float least = INFINITY;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) least = fminf(least, score(i));
    if (!__ballot_sync(kAllLanes, least < row.worst)) return;

    // Each quad takes its strip's columns in rising order of score. The whole warp stays, because it shuffles.
    for (Ranked taken{-INFINITY, 0};;) {
      Ranked next{INFINITY, 0};
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        const Ranked column{score(i), col + column_of(i)};
        if (taken.before(column) & (column.score < next.score)) next = column;
      }
      taken = extreme_of_quad<true>(next);
      const Ranked last = last_of(row);
      row.worst = last.score;
      const bool enters = taken.score < last.score;
      if (!__ballot_sync(kAllLanes, enters)) break;
#pragma unroll
      for (Ranked& kept : row.kept)
        if (enters & (kept.index == last.index)) kept = taken;
    }
  }

  __device__ __forceinline__ void close(Row& row, Place at, int) const {
#pragma unroll
    for (int i = 0; i < kKeptPerLane; ++i)
      if (at.live) index[(at.row * kQuad + lane_in_quad()) * kKeptPerLane + i] = row.kept[i].index;
  }
};

}  // namespace

void neighbours(Queue queue, Product product, const float* norms, int64_t* index) {
  multiply(queue, product, Neighbours{norms, index});
}

}  // namespace d3gu
