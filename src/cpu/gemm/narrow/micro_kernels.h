// The micro-kernels for narrow weights. A tile's `b.data` is a Blocks, A's rows are dense and have the padded depth,
// and the Output is plain.
#pragma once

#include "cpu/gemm/micro_kernel.h"
#include "cpu/gemm/narrow/matrix.h"
#include "cpu/gemm/narrow/prefetcher.h"

namespace onnxweld::gemm::narrow {

/// Consecutive blocks of one panel.
struct Blocks {
    const Format* format;
    const std::byte* first;
    Bytes prefetch_bounds;
};

/// For activations in float32.
struct FloatKernels {
    /// Widens the weights in registers, again for each few rows.
    MicroKernel micro;

    /// Writes the real weights as a float32 panel, with the width of the format.
    void (*widen)(void* panel, Blocks blocks, int64_t depth);
};

const FloatKernels& float_kernels(const Format& format);

/// A row of int8 activations is a run of *spans*, each of which is this and then its values. Those that go with one
/// word of weights are in the order in which the weights are masked out of it: the low bits of each byte first.
struct SpanHeader {
    float scale;
    int32_t offset;  ///< The values' negated sum, times the weights' zero point if there is only one.
};

/// For activations in int8. The products of a span are summed exactly, and then scaled.
struct Int8Kernels {
    /// A's column stride is 0, and its `first_column` says where the tile starts.
    MicroKernel micro;
    MicroKernel for_widened;
    int64_t longest_span;

    /// Quantises a row of the padded depth.
    void (*quantise)(std::byte* row, const float* values, int64_t depth, const Format& weights);

    /// Copies blocks with 8 bits for each value, in the activations' order, and float32 scales. Many rows then share
    /// that.
    void (*widen)(void* panel, Blocks blocks, int64_t depth);

    int64_t row_bytes(int64_t depth, const Format& weights) const {
        return depth + depth / std::min(weights.block_size, longest_span) * static_cast<int64_t>(sizeof(SpanHeader));
    }
};

/// Stands for AVX-512 VNNI's `for_widened`, with blocks of 64 or more. It reads A's rows to the end of a group of 16.
extern const MicroKernel kAmx;

/// Returns null if this processor has none for the format.
const Int8Kernels* int8_kernels(const Format& format);

}  // namespace onnxweld::gemm::narrow
