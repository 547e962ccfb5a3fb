#include "ops/shape_checks.h"

#include "ops/rules.h"

namespace onnxweld {

void expect_shape(const Call& c, size_t input, const Dims& expected) {
    if (!c.has(input)) return;
    const Dims& given = c.dims(input);
    Dim same = given.size() == expected.size();
    for (size_t axis = 0; axis < given.size() && given.size() == expected.size(); ++axis) {
        const Dim matches = given[axis] == expected[axis];
        if (!matches.is_unknown()) same = same && matches;
    }
    require(same, "input {} must have shape {}, not {}", input, expected, given);
}

void expect_broadcast_to(const Call& c, size_t input, const Dims& target) {
    if (!c.has(input)) return;
    expect_rank(c, input, 0, target.size());
    const Dims& given = c.dims(input);
    for (size_t back = 1; back <= given.size(); ++back) {
        const Dim extent = given[given.size() - back];
        require(extent == 1 || extent == target[target.size() - back], "input {} of shape {} does not broadcast to {}",
                input, given, target);
    }
}

int64_t positive_attribute(const Call& c, std::string_view name) {
    const int64_t value = c.attributes.integer(name);
    if (value < 1) fail<ModelError>("'{}' must be positive, not {}", name, value);
    return value;
}

void expect_floats(const Call& c, size_t first, size_t last) {
    for (size_t input = first; input < last; ++input) {
        if (c.has(input)) expect_float(c, input);
    }
}

}  // namespace onnxweld
