// cp.async, ldmatrix and mma.sync, with the fragment layouts of the PTX manual.
#pragma once

#include "hardware/runtime.cuh"

namespace d3gu::mma {

// The destination holds NaNs while the copy is in flight.
inline void copy(uint4* shared, const void* global, bool inside) {
  *shared = {~0u, ~0u, ~0u, ~0u};
  emulator::self().deferred.add([=] { *shared = inside ? *static_cast<const uint4*>(global) : uint4{}; });
}

inline void commit_copies() { emulator::self().deferred.commit(); }

template <int kPending>
void await_copies() {
  emulator::self().deferred.finish_all_but(kPending);
}

inline void load_matrices(uint32_t (&fragment)[4], const uint4* row) {
  const uint4* const* rows = emulator::exchange(row);
  const int lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < 4; ++matrix)
    memcpy(&fragment[matrix], reinterpret_cast<const char*>(rows[8 * matrix + lane / 4]) + 4 * (lane % 4), 4);
}

inline void multiply(float* sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  struct Fragments {
    __half a[2][2][2], b[2][2];  // a: [depth / 8][row / 8][depth % 2]; b: [depth / 8][depth % 2]
  } own;
  const uint32_t words[6] = {a[0], a[1], a[2], a[3], b0, b1};
  memcpy(&own, words, sizeof own);
  const Fragments* lanes = emulator::exchange(own);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    const int row = lane / 4, col = 2 * (lane % 4) + i % 2;
    for (int k = 0; k < 16; ++k)
      sums[i] +=
          float(lanes[4 * row + k % 8 / 2].a[k / 8][i / 2][k % 2]) * float(lanes[4 * col + k % 8 / 2].b[k / 8][k % 2]);
  }
}

}  // namespace d3gu::mma
