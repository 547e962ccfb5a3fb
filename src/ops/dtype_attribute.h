#pragma once

#include "base/dtypes.h"
#include "graph/call.h"

namespace onnxweld {

/// The dtype that an integer attribute names.
inline DType dtype_attribute(const Call& c, std::string_view name, DType fallback) {
    return c.attributes.has(name) ? dtype_from_code(c.attributes.integer(name)) : fallback;
}

}  // namespace onnxweld
