// What the two main loops promise an epilogue.
//
// A quad of four lanes owns a row of the product, and meets its columns in rising order, a strip of 64 at a time.
// The product itself is never stored. An epilogue is a plain struct with:
//
//   Row open(Place) const                                       the state that a lane keeps for a row
//   Columns load(int col) const                                 what a lane needs of the strip that starts at `col`
//   void add(Row&, Place, const Columns&, int col, Strip) const
//   void close(Row&, Place, int split) const
//
// Whole warps call these together, so they may shuffle. Tiles overhang. Sums beyond the last row or column are zero,
// but those beyond the live ones are whatever the operands give.
#pragma once

#include "warp.cuh"

namespace d3gu {

constexpr int kPerLane = kStrip / kQuad;
using Strip = float[kPerLane];

struct Place {
  int64_t row;  // never beyond the last, so always safe to read
  bool live;    // false in an overhang, where nothing may be written
};

struct NoColumns {};

__device__ __forceinline__ int lane_in_quad() { return threadIdx.x % kQuad; }

// The column within its strip of a lane's i-th sum, as the tensor cores lay them out.
__device__ __forceinline__ int column_of(int i) { return 8 * (i / 2) + 2 * lane_in_quad() + i % 2; }

// A lane's share of a vector with one number per column.
struct PerColumn {
  Strip values;

  __device__ __forceinline__ explicit PerColumn(const float* strip) {
    const float2* pairs = reinterpret_cast<const float2*>(strip) + lane_in_quad();
#pragma unroll
    for (int i = 0; i < kPerLane; i += 2) {
      const float2 pair = __ldg(pairs + i / 2 * kQuad);
      values[i] = pair.x, values[i + 1] = pair.y;
    }
  }
};

// Where an epilogue that adds up its columns leaves each row's sum, for Python to add the splits in a fixed order.
struct SplitSums {
  float* sums;  // [splits, rows]
  int rows;

  __device__ __forceinline__ void store(float of_lane, Place at, int split) const {
    const float sum = sum_over<kQuad>(of_lane);
    if (at.live && lane_in_quad() == 0) sums[int64_t(split) * rows + at.row] = sum;
  }
};

// The part of a product that is to be computed.
__device__ __forceinline__ Product live_part(Product product) {
  if (product.live_rows) product.rows = *product.live_rows;
  if (product.live_cols) product.cols = *product.live_cols;
  return product;
}

__host__ __device__ inline int split_count(const Product& product) { return ceil_div(product.cols, product.span); }

__host__ __device__ inline int task_count(const Product& product) {
  return ceil_div(product.rows, kTileRows) * split_count(product);
}

// What a block does at a time: kTileRows rows against one split. Neighbouring tasks share a split, and so the cache.
struct Task {
  int first_row, split, first_col, end_col;

  __device__ __forceinline__ Task(const Product& product, int number) {
    const int row_tiles = (product.rows + kTileRows - 1) / kTileRows;
    first_row = number % row_tiles * kTileRows;
    split = number / row_tiles;
    first_col = split * product.span;
    end_col = first_col + min(product.span, product.cols - first_col);
  }
};

// Runs an epilogue for a warp that owns kSlabs slabs of 16 rows; a lane has two rows in each.
template <class Epilogue, int kSlabs>
class WarpRows {
 public:
  __device__ __forceinline__ WarpRows(const Epilogue& epilogue, int first_row, int rows)
      : epilogue_(epilogue), first_row_(first_row + lane() / kQuad), rows_(rows) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) state_[r] = epilogue_.open(place(r));
  }

  // Of each four sums of a slab, two are of its upper row and two of its lower.
  template <int kSums>
  __device__ __forceinline__ void add(const float (&sums)[kSlabs][kSums], int col) {
#pragma unroll
    for (int first = 0; first < kSums; first += 2 * kPerLane, col += kStrip) {
      const auto columns = epilogue_.load(col);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        Strip strip;
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) strip[i] = sums[r / 2][first + 4 * (i / 2) + 2 * (r % 2) + i % 2];
        epilogue_.add(state_[r], place(r), columns, col, strip);
      }
    }
  }

  __device__ __forceinline__ void close(int split) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) epilogue_.close(state_[r], place(r), split);
  }

 private:
  static constexpr int kRows = 2 * kSlabs;

  __device__ __forceinline__ Place place(int r) const {
    const int row = first_row_ + 8 * r;
    return {min(row, rows_ - 1), row < rows_};
  }

  const Epilogue& epilogue_;
  const int first_row_, rows_;
  typename Epilogue::Row state_[kRows];
};

}  // namespace d3gu
