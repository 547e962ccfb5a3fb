// Checks of whole shapes, dtypes and counts, for `infer` rules. Extents that are not known yet pass.
#pragma once

#include "graph/call.h"

namespace onnxweld {

/// Raises an error unless the input is left out, or has these extents.
void expect_shape(const Call& c, size_t input, const Dims& expected);

/// Raises an error unless the input is left out, or broadcasts to `target` without stretching it.
void expect_broadcast_to(const Call& c, size_t input, const Dims& target);

/// An integer attribute that counts something. Raises ModelError unless it is there, and is positive.
int64_t positive_attribute(const Call& c, std::string_view name);

/// Raises ModelError unless every input that is given, from `first` up to `last`, has a float dtype.
void expect_floats(const Call& c, size_t first, size_t last);

}  // namespace onnxweld
