// A stable sort of pairs by keys that are not negative, on CUB.
#pragma once

#include <cub/device/device_radix_sort.cuh>

#include "hardware/pairs.h"
#include "hardware/runtime.cuh"

namespace d3gu {

// With no scratch, CUB only reports how much it needs.
inline size_t sort_pairs(const Queue& queue, const Pairs& pairs, void* scratch, size_t bytes) {
  throw_on(cudaSetDevice(queue.device));
  throw_on(cub::DeviceRadixSort::SortPairs(scratch, bytes, pairs.keys, pairs.sorted_keys, pairs.values,
                                           pairs.sorted_values, pairs.count, 0, pairs.key_bits,
                                           static_cast<cudaStream_t>(queue.stream)));
  return bytes;
}

inline size_t sort_scratch_bytes(const Queue& queue, int count, int key_bits) {
  return sort_pairs(queue, {nullptr, nullptr, nullptr, nullptr, count, key_bits}, nullptr, 0);
}

}  // namespace d3gu
