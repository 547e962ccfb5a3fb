#include "ops/math/binary.h"

namespace onnxweld {
namespace {

// Before opset 7, the second input lined up with the first from `axis` on, not from the end.

void upgrade_broadcast(const Revision& r) {
    Attributes& attributes = r.node.attributes;
    if (attributes.flag("broadcast") && attributes.has("axis")) attributes.set("_axis", attributes.integer("axis"));
    attributes.erase("broadcast");
    attributes.erase("axis");
}

size_t trailing_axes(const Call& c) {
    if (!c.attributes.has("_axis")) return 0;
    const size_t end = resolve_axis(c.attributes.integer("_axis"), c.rank(0)) + c.rank(1);
    if (end > c.rank(0)) fail<ModelError>("the second input has too many axes to line up with the first");
    return c.rank(0) - end;
}

Exprs align_second_input(const Call& c) {
    if (!c.attributes.has("_axis")) return {};
    return {
        apply(c.node().op_type, {c.in(0), unsqueeze(c.in(1), axis_range(c.rank(1), c.rank(1) + trailing_axes(c)))})};
}

}  // namespace

Dims broadcast_pair(const Call& c) {
    Dims second = c.dims(1);
    second.resize(second.size() + trailing_axes(c), 1);
    return broadcast(c.dims(0), second);
}

Op binary(std::string_view name, int64_t since, decltype(Op::element) element, DType result) {
    return {
        .name = name,
        .since = since,
        .inputs = {2},
        .upgrade = upgrade_broadcast,
        .infer =
            [result](const Call& c) {
                const DType dtype = common_dtype(c);
                return Type{result == DType::Undefined ? dtype : result, broadcast_pair(c)};
            },
        .decompose = align_second_input,
        .element = std::move(element),
    };
}

}  // namespace onnxweld
