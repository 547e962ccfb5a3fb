#include "ops/control/scan_walks.h"

#include <algorithm>

namespace onnxweld {

std::vector<Walk> walks_of(const Call& c, std::string_view axes_name, std::string_view directions_name, size_t count) {
    const std::vector<int64_t>& axes = c.attributes.integers(axes_name);
    const std::vector<int64_t>& directions = c.attributes.integers(directions_name);
    if ((!axes.empty() && axes.size() != count) || (!directions.empty() && directions.size() != count)) {
        fail<ModelError>("{} and {} must have {} entries", axes_name, directions_name, count);
    }
    std::vector<Walk> walks;
    for (size_t i = 0; i < count; ++i) {
        walks.push_back({axes.empty() ? 0 : axes[i], !directions.empty() && directions[i] != 0});
    }
    return walks;
}

bool is_batched(const Call& c) {
    return c.attributes.flag("_batched");
}

size_t count_states(const Call& c) {
    const int64_t scanned = c.attributes.integer("num_scan_inputs");
    const auto inputs = static_cast<int64_t>(c.input_count()) - (is_batched(c) ? 1 : 0);
    if (scanned < 1 || scanned > inputs) fail<ModelError>("it cannot scan {} of its {} inputs", scanned, inputs);
    return static_cast<size_t>(inputs - scanned);
}

Type item_type(const Type& whole, int64_t axis) {
    Type item{whole.dtype, whole.dims};
    item.dims.erase(item.dims.begin() + static_cast<ptrdiff_t>(resolve_axis(axis, whole.rank())));
    return item;
}

Expr moved_axis(Expr x, size_t from, size_t to) {
    Axes order = axis_range(0, x.rank());
    order.erase(order.begin() + static_cast<ptrdiff_t>(from));
    order.insert(order.begin() + static_cast<ptrdiff_t>(to), static_cast<int64_t>(from));
    return from == to ? x : transpose(x, order);
}

Expr in_order_of(const Walk& walk, Expr stack) {
    return walk.backwards ? slice(stack, 0, -1, -1 - dim(stack, 0), -1) : stack;
}

}  // namespace onnxweld
