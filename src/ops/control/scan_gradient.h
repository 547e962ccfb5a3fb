#pragma once

#include "graph/backward.h"

namespace onnxweld {

/// The gradient of a Scan: one more that stacks the states before each step, and then one that goes back over them.
Exprs scan_backwards(const Backward& b);

}  // namespace onnxweld
