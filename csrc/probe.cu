#include "hardware/runtime.cuh"

namespace d3gu {
namespace {

__global__ void do_nothing() {}

}  // namespace

void probe(Queue queue) { launch(queue, do_nothing, {1, 1}); }

}  // namespace d3gu
