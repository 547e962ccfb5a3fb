// softmax(q @ k * scale + mask) @ v in float32, a tile at a time, so that the scores never leave the first-level cache.
#pragma once

#include <cmath>

#include "cpu/gemm/sink.h"

namespace onnxweld::attention {

/// The tiled kernel's vectors lie along the queries. Fewer than this go to the decode kernel.
constexpr int64_t kLeastTiledQueries = 12;

/// Only training has those after the mask, and only its backward pass the last.
enum Input : uint8_t { kQueries, kKeys, kValues, kMask, kKept, kSeed, kResultGradient };

template <class T>
struct BasicSettings {
    T scale = 1;

    /// Whether an element of the mask that is not zero takes the score's place. Otherwise it is added.
    bool mask_replaces = false;

    /// What false and true stand for, if the mask is bool.
    std::array<T, 2> mask_values{};

    /// Whether a query whose softmax is NaN, as when it sees no key, gets weights of zero.
    bool zeroes_nan = false;

    /// The same only for a query that sees no key, so that a NaN among the scores stays.
    bool zeroes_blind = false;

    /// Dropout multiplies the weights by `gain` and by the input kKept. Given a seed, that input has only a shape, and
    /// stands for the CoinFlips of this chance.
    T gain = 1;
    double chance = 0;

    /// In training, unless it is 0: a scaled score `s` becomes `cap * tanh(s)`, before the mask.
    T cap = 0;

    /// Whether the tiled kernel may round the operands of its products to bfloat16. It must have a micro-kernel.
    bool may_round = false;

    /// No score is more than this many times its query's product with its key.
    T steepest_slope() const { return std::abs(scale * (cap == 0 ? 1 : cap)); }

    /// Whether a query gets weights of zero, given the sum of its exponentials.
    bool zeroes_weights(T sum) const { return zeroes_nan ? !(sum > 0) : zeroes_blind && sum == 0; }
};

using Settings = BasicSettings<float>;

/// The inputs have any strides, and their leading axes broadcast: q [..., queries, depth], k [..., depth, keys],
/// v [..., keys, width] and perhaps a mask that broadcasts to the scores. There is at least one key, and k and v may be
/// float16 or bfloat16. Then comes the result or, with an epilogue, that program's operands after its first.
Kernel kernel(const Settings& settings, bool has_mask, std::optional<LoopProgram> epilogue);

}  // namespace onnxweld::attention
