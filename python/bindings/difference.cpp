#include "onnxweld/difference.h"

#include "convert.h"
#include "parts.h"

namespace onnxweld::python {
namespace {

nb::tuple difference_of_arrays(nb::handle expected, nb::handle got, double atol, double rtol) {
    const Datum wanted = to_datum(expected, {.name = "expected"});
    const Datum found = to_datum(got, {.name = "got"});
    const Difference result = [&] {
        const nb::gil_scoped_release unlocked;
        return max_diff(wanted, found, {atol, rtol});
    }();
    return nb::make_tuple(result.abs, result.rel, result.sum, result.n, result.dnan, result.outside,
                          to_str(result.mismatch));
}

}  // namespace

void bind_difference(nb::module_& module) {
    module.def("max_diff", &difference_of_arrays);
}

}  // namespace onnxweld::python
