// The extension sees only addresses and sizes, so it does not link libtorch and one binary serves every torch version.
#include <pybind11/pybind11.h>

#include <type_traits>

#include "launchers.h"

namespace py = pybind11;
using namespace d3gu;

namespace {

template <class T>
using AsInteger = std::conditional_t<std::is_pointer_v<T>, uintptr_t, T>;

template <class Result, class... Arguments>
auto by_address(Result (*launcher)(Arguments...)) {
  return [launcher](AsInteger<Arguments>... arguments) { return launcher((Arguments)arguments...); };
}

template <class Record, class... Fields>
void bind_record(py::module_& module, const char* name) {
  py::class_<Record>(module, name, py::module_local()).def(py::init([](AsInteger<Fields>... fields) {
    return Record{(Fields)fields...};
  }));
}

}  // namespace

PYBIND11_MODULE(_d3gu_kernels, module) {
  module.attr("architectures") = D3GU_ARCHITECTURES;

  bind_record<Queue, int, void*, int, bool>(module, "Queue");
  bind_record<Values, const void*, bool, int, int>(module, "Values");
  bind_record<Product, const Half*, const Half*, int, int, int, int, const int*, const int*>(module, "Product");
  bind_record<Noise, float, float, float>(module, "Noise");
  bind_record<Frame, const float*, const float*, int>(module, "Frame");
  bind_record<Ranks, int64_t*, float*, float*>(module, "Ranks");
  bind_record<Centres, float*, Half*, float*>(module, "Centres");

  module.def("probe", by_address(probe));
  module.def("pack", by_address(pack));
  module.def("pack_ranged", by_address(pack_ranged));
  module.def("pack_matrix", by_address(pack_matrix));
  module.def("nearest", by_address(nearest));
  module.def("move_centres", by_address(move_centres));
  module.def("expose_rows", by_address(expose_rows));
  module.def("draw", by_address(draw));
  module.def("best_seeds", by_address(best_seeds));
  module.def("distances", by_address(distances));
  module.def("gains", by_address(gains));
  module.def("kernel_sums", by_address(kernel_sums));
  module.def("neighbours", by_address(neighbours));
  module.def("farthest_first", by_address(farthest_first));
  module.def("weighted_means_scratch_bytes", by_address(weighted_means_scratch_bytes));
  module.def("weighted_means", by_address(weighted_means));
  module.def("linear", by_address(linear));
  module.def("linear_relu", by_address(linear_relu));
  module.def("linear_gated", by_address(linear_gated));
  module.def("class_residual", by_address(class_residual));
  module.def("domain_residual", by_address(domain_residual));
  module.def("gradient_utility", by_address(gradient_utility));
}
