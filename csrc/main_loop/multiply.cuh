#pragma once

#include "main_loop/hopper.cuh"
#include "main_loop/portable.cuh"

namespace d3gu {

// Computes the product on the tensor cores, with fp32 sums, and hands it to the epilogue (see epilogue.cuh).
template <class Epilogue>
void multiply(const Queue& queue, const Product& product, const Epilogue& epilogue) {
  if (!queue.hopper)
    portable::multiply(queue, product, epilogue);
  else if (product.cols <= kStrip)  // a few centres or domains would leave most of a wide tile idle
    hopper::multiply<kStrip>(queue, product, epilogue);
  else
    hopper::multiply<kWidest>(queue, product, epilogue);
}

}  // namespace d3gu
