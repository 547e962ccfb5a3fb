#pragma once

#include <functional>

#include "graph/op_table/call.h"

namespace onnxweld {

/// Whether constant factors of the queries and the keys become part of the scale.
enum class OperandScales : bool { Leave, Take };

/// If a MatMul that is about to be built ends an attention, builds its result as one FlashAttention. Otherwise, or if
/// what its dropout keeps `is_watched`, and so needs a gradient, returns an absent Expr.
Expr as_flash_attention(const Call& matmul, const std::function<bool(ValueId)>& is_watched, OperandScales scales);

}  // namespace onnxweld
