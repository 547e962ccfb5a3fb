// Operators that pass a value on unchanged, and only say something about it.
#include "ops/rules.h"

namespace onnxweld {
namespace {

/// The one operator of onnxweld's own that a file may hold, so that an exporter can keep torch's `detach()`.
const Register kStopGradient(Op{
    .name = "StopGradient",
    .domain = kInternalDomain,
    .keeps_half = true,
    .infer = same_as_input,
    .decompose = [](const Call& c) { return c.in(0); },
    .gradient = no_gradient,
});

/// Input 0, which must have the extents that input 1 lists. Exported, it is a reshape, which checks only their product.
const Register kExpectShape(Op{
    .name = "ExpectShape",
    .domain = kInternalDomain,
    .inputs = {2},
    .keeps_half = true,
    .infer =
        [](const Call& c) {
            const Dims expected = c.sizes(1);
            Dim fits = c.rank(0) == expected.size();
            for (size_t axis = 0; axis < std::min(c.rank(0), expected.size()); ++axis) {
                fits = fits && c.dims(0)[axis] == expected[axis];
            }
            require(fits, "{} must have shape {}, not {}", c.attributes.string("what"), expected, c.dims(0));
            return Type{c.dtype(0), expected};
        },
    .decompose = [](const Call& c) { return apply("Reshape", c.inputs(), {{"allowzero", 1}}); },
});

}  // namespace
}  // namespace onnxweld
