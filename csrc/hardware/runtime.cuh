// The calls into the CUDA runtime and driver.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "launchers.h"

namespace d3gu {

inline void throw_on(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string(cudaGetErrorName(error)) + ": " + cudaGetErrorString(error));
}

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), Grid grid, Arguments... arguments) {
  throw_on(cudaSetDevice(queue.device));
  if (grid.shared_bytes > 0)
    throw_on(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes));
  const auto stream = static_cast<cudaStream_t>(queue.stream);
  kernel<<<static_cast<unsigned>(grid.blocks), grid.threads, grid.shared_bytes, stream>>>(arguments...);
  throw_on(cudaGetLastError());
}

using TileMap = CUtensorMap;

// Tells Hopper's copy engine how to cut a matrix into swizzled tiles of [tile_rows, kStrip]. Edges read as zero.
inline TileMap map_tiles(const Queue& queue, const Half* matrix, int rows, int depth, int tile_rows) {
  throw_on(cudaSetDevice(queue.device));
  static const auto encode = [] {  // looked up at run time, so that nothing links libcuda
    void* entry = nullptr;
    throw_on(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, cudaEnableDefault));
    if (!entry) throw std::runtime_error("the driver lacks cuTensorMapEncodeTiled");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(entry);
  }();
  const cuuint64_t size[2] = {cuuint64_t(depth), cuuint64_t(rows)}, stride[1] = {depth * sizeof(Half)};
  const cuuint32_t box[2] = {kStrip, cuuint32_t(tile_rows)}, step[2] = {1, 1};
  TileMap map;
  const CUresult result = encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, const_cast<Half*>(matrix), size, stride, box,
                                 step, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) throw std::runtime_error("cuTensorMapEncodeTiled returned " + std::to_string(result));
  return map;
}

}  // namespace d3gu
