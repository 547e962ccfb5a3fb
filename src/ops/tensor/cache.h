// Internal operators for a KV cache: a buffer with room for some number of rows along one axis, its *capacity*.
#pragma once

#include "graph/builder.h"

namespace onnxweld {

/// A stream's buffer grows to a multiple of this. Growing then costs a token under 1% of what reading the cache does.
constexpr int64_t kGrowthRows = 256;

/// The inputs of WriteRows, whose result is the buffer with the rows written into it.
enum CacheInput : uint8_t {
    kCacheBuffer,
    kCacheRows,
    kCacheStarts,  ///< Where the first row goes: a scalar, or one index for each item of the batch.

    /// Optional: how many rows will be read. The buffer grows if its capacity is less. Up to there, zeros follow each
    /// item's new rows, so that a short sequence's padding holds no NaN.
    kCacheNeeded,

    /// Optional, and only with the above: how many of the buffer's rows mean anything. The others count as zeros.
    kCacheHeld,
};

/// `inputs` are in the order above.
Expr write_rows(const Exprs& inputs, size_t axis);

/// A view of the first `count` rows. Unlike a Slice, its extent is the very expression that `count` is.
Expr first_rows(Expr buffer, Expr count, size_t axis);

/// The cache itself. It tells the compiler that any buffer which starts with those rows would do as well.
Expr with_spare_rows(Expr cache, size_t axis);

}  // namespace onnxweld
