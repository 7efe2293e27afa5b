// Barriers, tile copies and wgmma. Copies land at once and products are computed at the last moment, so a stage that
// is released too early gives a wrong sum. The swizzle and the descriptors' bits are not modelled.
#pragma once

#include "hardware/runtime.cuh"

#define D3GU_HAS_WGMMA

namespace d3gu::wgmma {

struct Barrier {
  int arrivals, missing, bytes, phase;

  void change(int arrived, int more_bytes) {
    missing -= arrived, bytes += more_bytes;
    if (missing == 0 && bytes == 0) missing = arrivals, ++phase;
    ++emulator::block.progress;
  }
};

inline void* aligned_shared_memory() {
  alignas(1024) static char memory[192 * 1024];
  return memory;
}

inline void init(Barrier* barrier, int arrivals) { *barrier = {arrivals, arrivals, 0, 0}; }
inline void arrive(Barrier* barrier) { barrier->change(1, 0); }
inline void arrive_expecting(Barrier* barrier, int bytes) { barrier->change(1, bytes); }

inline void await(Barrier* barrier, int parity) {
  emulator::wait_until([&] { return barrier->phase % 2 != parity; });
}

inline void copy_tile(Half* shared, const TileMap* map, int first_row, int depth, Barrier* barrier) {
  for (int64_t row = first_row; row < first_row + map->tile_rows; ++row)
    for (int k = depth; k < depth + kStrip; ++k)
      *shared++ = row < map->rows && k < map->depth ? map->matrix[row * map->depth + k] : 0;
  barrier->change(0, -map->tile_rows * kStrip * int(sizeof(Half)));
}

template <int kRegisters>
void shrink_registers() {}

template <int kRegisters>
void grow_registers() {}

inline const __half* describe(const Half* tile, int depth) { return reinterpret_cast<const __half*>(tile) + depth; }

template <int kCount>
void multiply(float (&sums)[kCount], const __half* a, const __half* b, bool accumulate) {
  const int lane = threadIdx.x % 32, first_row = threadIdx.x % 128 / 32 * 16 + lane / 4;
  emulator::self().deferred.add([=, &sums] {
    for (int i = 0; i < kCount; ++i) {
      const int row = first_row + 8 * (i / 2 % 2), col = 8 * (i / 4) + 2 * (lane % 4) + i % 2;
      float sum = accumulate ? sums[i] : 0;
      for (int k = 0; k < 16; ++k) sum += float(a[row * kStrip + k]) * float(b[col * kStrip + k]);
      sums[i] = sum;
    }
  });
}

inline void begin_batch() {}

// The instructions are warp-wide, so no lane goes on until all have read their operands.
inline void finish_all_but(int pending) {
  emulator::self().deferred.finish_all_but(pending);
  emulator::exchange(0);
}

inline void end_batch() {
  emulator::self().deferred.commit();
  finish_all_but(1);
}

template <int kCount>
void await_sums(float (&)[kCount]) {
  finish_all_but(0);
}

}  // namespace d3gu::wgmma
