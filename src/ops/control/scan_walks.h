// How a Scan goes along its inputs and outputs.
#pragma once

#include "graph/op.h"

namespace onnxweld {

/// How one input is walked, or one output is stacked.
struct Walk {
    int64_t axis = 0;
    bool backwards = false;
};

std::vector<Walk> walks_of(const Call& c, std::string_view axes_name, std::string_view directions_name, size_t count);

/// In opset 8, every input and output had a batch axis first, and the inputs began with each item's length.
bool is_batched(const Call& c);

size_t count_states(const Call& c);
Type item_type(const Type& whole, int64_t axis);
Expr moved_axis(Expr x, size_t from, size_t to);

/// A stack on the first axis, reversed if the walk is.
Expr in_order_of(const Walk& walk, Expr stack);

}  // namespace onnxweld
