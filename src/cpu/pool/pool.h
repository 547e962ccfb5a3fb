// Pools over dense NCHW images [batch, channels, spatial...]. The operands are the images and then the results.
#pragma once

#include "base/task.h"
#include "loop_ir/window.h"

namespace onnxweld {

/// Padding never takes part, except in the divisor of `PaddedMean`.
enum class Pooling : uint8_t { Max, Mean, PaddedMean, SumOfMagnitudes };

/// A float32 sum of more terms than this is kept in float64, so that its error does not grow with the window.
constexpr int64_t kMostNarrowTerms = 256;

/// A float32 window of more taps than this is taken an axis at a time.
constexpr int64_t kMostStencilTaps = 27;

Kernel pool_kernel(DType dtype, Pooling pooling, WindowRule rule, const Shape& taps);

/// The order in which an index counts a channel's elements.
enum class StorageOrder : bool { RowMajor, ColumnMajor };

/// A max pool with a second result: the index in the images of each first maximum, or -1 for a window of only padding.
Kernel indexed_max_pool_kernel(DType dtype, StorageOrder order, WindowRule rule, const Shape& taps);

/// Whether the window is 2 x 2 with stride 2, and has enough positions in a line to fill the shortest vector.
bool is_halving(const Window& window);

/// The float32 max pool for such a window. `channels` counts through the batch. If it `has_indices`, they are a second
/// result, in row-major order.
Task halving_max_pool(const Window& window, int64_t channels, bool has_indices);

}  // namespace onnxweld
