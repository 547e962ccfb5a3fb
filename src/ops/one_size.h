#pragma once

#include "ops/simple_kernel.h"

namespace onnxweld {

/// The one element of an int32 or int64 input that decides a size. Raises an error, which calls it `name`, if it has
/// more or none.
inline Dim one_size(const Call& c, size_t input, std::string_view name) {
    expect_indices(c, input);
    require(product(c.dims(input)) == 1, "{} must be one number, not of shape {}", name, c.dims(input));
    return c.sizes(input).front();
}

}  // namespace onnxweld
