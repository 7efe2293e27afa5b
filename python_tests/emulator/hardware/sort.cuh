// CUB's radix sort, which looks only at the lowest bits of a key.
#pragma once

#include <numeric>

#include "hardware/pairs.h"
#include "hardware/runtime.cuh"

namespace d3gu {

inline size_t sort_scratch_bytes(const Queue&, int count, int) { return sizeof(int) * count; }

inline void sort_pairs(const Queue& queue, const Pairs& pairs, void* scratch, size_t bytes) {
  if (bytes < sort_scratch_bytes(queue, pairs.count, pairs.key_bits)) throw std::runtime_error("too little scratch");
  int* order = static_cast<int*>(scratch);
  std::iota(order, order + pairs.count, 0);
  std::ranges::stable_sort(order, order + pairs.count, {},
                           [&](int i) { return pairs.keys[i] % (1 << pairs.key_bits); });
  for (int i = 0; i < pairs.count; ++i)
    pairs.sorted_keys[i] = pairs.keys[order[i]], pairs.sorted_values[i] = pairs.values[order[i]];
}

}  // namespace d3gu
