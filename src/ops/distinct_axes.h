#pragma once

#include <algorithm>

#include "graph/builder.h"

namespace onnxweld {

/// The axes counted from the front. Raises ModelError if one is repeated.
inline Axes distinct_axes(Axes axes, size_t rank) {
    if (std::ranges::count(axis_flags(axes, rank), true) != std::ssize(axes)) {
        fail<ModelError>("the axes [{}] repeat one", join(axes, ","));
    }
    for (int64_t& axis : axes) axis = static_cast<int64_t>(resolve_axis(axis, rank));
    return axes;
}

}  // namespace onnxweld
