#pragma once

#include <functional>

#include "graph/op_table/call.h"

namespace onnxweld {

/// Which attentions a tape builds as FlashAttention.
enum class AttentionFusion : uint8_t {
    Never,
    ForExport,  ///< Not those whose mask is trained: a session would not find that gradient again.
    Always,
};

/// Whether constant factors of the queries and the keys become part of the scale.
enum class OperandScales : bool { Leave, Take };

/// Says of some values whether they need a gradient that the kernel may not be asked for.
struct Watched {
    std::function<bool(ValueId)> mask;
    std::function<bool(ValueId)> dropout;
};

/// If a MatMul that is about to be built ends an attention, builds its result as one FlashAttention. Otherwise, or if
/// its mask or its dropout is `watched`, returns an absent Expr.
Expr as_flash_attention(const Call& matmul, const Watched& watched, OperandScales scales);

}  // namespace onnxweld
