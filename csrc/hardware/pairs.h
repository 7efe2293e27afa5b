// What `sort_pairs` takes.
#pragma once

namespace d3gu {

struct Pairs {
  const int* keys;
  int* sorted_keys;
  const int* values;
  int* sorted_values;
  int count, key_bits;
};

}  // namespace d3gu
