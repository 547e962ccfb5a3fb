// Operators that read only extents. They never run: their results are known at layout.
#include "ops/rules.h"

namespace onnxweld {
namespace {

const Register kShape(Op{
    .name = "Shape",
    .keeps_half = true,
    .infer =
        [](const Call& c) {
            const auto rank = static_cast<int64_t>(c.rank(0));
            const auto bound = [&](int64_t axis) {
                return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
            };
            const int64_t start = bound(c.attributes.integer("start", 0));
            const int64_t end = std::max(start, bound(c.attributes.integer("end", rank)));
            return Type{DType::Int64, {end - start}, Dims(c.dims(0).begin() + start, c.dims(0).begin() + end)};
        },
});

const Register kSize(Op{
    .name = "Size",
    .keeps_half = true,
    .infer = [](const Call& c) { return Type{DType::Int64, {}, Dims{product(c.dims(0))}}; },
});

}  // namespace
}  // namespace onnxweld
