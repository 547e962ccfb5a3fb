#include "cpu/attention/inner_loops.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention/inner_loops.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/floats-inl.h"
#include "cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE {
namespace {

using namespace attention;

constexpr float kEndless = std::numeric_limits<float>::infinity();

// The exponential of less is subnormal, and slow to multiply by. Beside the largest weight, which is 1, it is nothing.
constexpr float kLeastExponent = -87;

/// For x up to 0, or NaN.
HWY_INLINE Floats weight_of(Floats x) {
    const auto vanishes = x < splat(kLeastExponent);
    const FloatParts<Floats> parts = math::exponential_parts(hn::IfThenZeroElse(vanishes, x));
    return hn::IfThenZeroElse(vanishes, math::scale(parts.mantissa + splat(1), parts.exponent));
}

enum class Masking : uint8_t { None, ByKey, Whole };

template <Masking kMasking, bool kReplaces>
void weigh_with(const ScoreBlock& given, const RunningSoftmax& state) {
    constexpr int64_t kChains = 4;
    const ScoreBlock block = given;
    const RunningSoftmax running = state;
    for (int64_t lane = 0; lane < running.width; lane += kStep) {
        float* const scores = block.scores + lane;
        const auto score_of = [&](int64_t key) HWY_ATTR {
            const Floats scaled = hn::Load(kTag, scores + key * running.width) * splat(block.scale);
            if constexpr (kMasking == Masking::None) return scaled;
            const Floats mask = kMasking == Masking::ByKey ? splat(block.mask[key])
                                                           : hn::Load(kTag, block.mask + key * running.width + lane);
            return kReplaces ? hn::IfThenElse(mask == splat(0), scaled, mask) : scaled + mask;
        };
        // Whether or not a NaN reaches the maximum, it reaches the sum.
        const Floats before = hn::Load(kTag, running.maxima + lane);
        Floats maxima[kChains] = {before, before, before, before};
        int64_t key = 0;
        for (; key + kChains <= block.keys; key += kChains) {
#pragma GCC unroll 4
            for (int64_t i = 0; i < kChains; ++i) maxima[i] = hn::Max(score_of(key + i), maxima[i]);
        }
        for (; key < block.keys; ++key) maxima[0] = hn::Max(score_of(key), maxima[0]);
        const Floats maximum = hn::Max(hn::Max(maxima[0], maxima[1]), hn::Max(maxima[2], maxima[3]));
        hn::Store(maximum, kTag, running.maxima + lane);

        const Floats shift = hn::IfThenZeroElse(maximum == splat(-kEndless), maximum);
        Floats sum = splat(0);
#pragma GCC unroll 2
        for (key = 0; key < block.keys; ++key) {
            const Floats weight = weight_of(score_of(key) - shift);
            hn::Store(weight, kTag, scores + key * running.width);
            sum += weight;
        }
        const Floats factor = weight_of(before - shift);
        hn::Store(hn::MulAdd(hn::Load(kTag, running.sums + lane), factor, sum), kTag, running.sums + lane);
        for (int64_t channel = 0; channel < running.channels; ++channel) {
            float* const result = running.results + channel * running.width + lane;
            hn::Store(hn::Load(kTag, result) * factor, kTag, result);
        }
    }
}

void weigh(const ScoreBlock& block, const RunningSoftmax& running) {
    using enum Masking;
    if (block.mask == nullptr) return weigh_with<None, false>(block, running);
    const auto by_key = block.mask_replaces ? weigh_with<ByKey, true> : weigh_with<ByKey, false>;
    const auto whole = block.mask_replaces ? weigh_with<Whole, true> : weigh_with<Whole, false>;
    (block.mask_is_by_key ? by_key : whole)(block, running);
}

void weigh_row(const ScoreBlock& given, const RunningRow& running) {
    const ScoreBlock block = given;
    Floats maxima = splat(*running.maximum);
    for_each_vector(block.keys, [&](auto part) HWY_ATTR {
        Floats scores = part.load(block.scores) * splat(block.scale);
        if (block.mask != nullptr) {
            const Floats mask = part.load(block.mask);
            scores = block.mask_replaces ? hn::IfThenElse(mask == splat(0), scores, mask) : scores + mask;
        }
        scores = hn::IfThenElse(hn::FirstN(kTag, part.count), scores, splat(-kEndless));
        hn::StoreU(scores, kTag, block.scores + part.first);
        maxima = hn::Max(scores, maxima);
    });
    const Floats maximum = hn::MaxOfLanes(kTag, maxima);
    const Floats shift = hn::IfThenZeroElse(maximum == splat(-kEndless), maximum);
    Floats sums = splat(0);
    for (int64_t key = 0; key < block.keys; key += kStep) {
        const Floats weights = weight_of(hn::LoadU(kTag, block.scores + key) - shift);
        hn::StoreU(weights, kTag, block.scores + key);
        sums += weights;
    }
    const float before = std::exchange(*running.maximum, hn::GetLane(maximum));
    const float sum = hn::GetLane(hn::SumOfLanes(kTag, sums));
    if (before == -kEndless) {  // All so far is zero or NaN, which no factor changes.
        *running.sum += sum;
        return;
    }
    const Floats factor = weight_of(splat(before) - shift);
    *running.sum = *running.sum * hn::GetLane(factor) + sum;
    for_each_vector(running.channels,
                    [&](auto part) HWY_ATTR { part.store(part.load(running.results) * factor, running.results); });
}

void normalise(const RunningSoftmax& running) {
    for (int64_t lane = 0; lane < running.width; lane += kStep) {
        const Floats factor = splat(1) / hn::Load(kTag, running.sums + lane);
        for (int64_t channel = 0; channel < running.channels; ++channel) {
            float* const result = running.results + channel * running.width + lane;
            hn::Store(hn::Load(kTag, result) * factor, kTag, result);
        }
    }
}

Range range_of(const float* values, int64_t count) {
    Floats least = splat(kEndless);
    Floats most = splat(-kEndless);
    auto has_nan = hn::IsNaN(least);
    for_each_vector(count, [&](auto part) HWY_ATTR {
        const Floats x = hn::IfThenElse(hn::FirstN(kTag, part.count), part.load(values), splat(values[0]));
        least = hn::Min(least, x);
        most = hn::Max(most, x);
        has_nan = hn::Or(has_nan, hn::IsNaN(x));
    });
    if (!hn::AllFalse(kTag, has_nan)) return {-kEndless, kEndless};
    return {hn::GetLane(hn::MinOfLanes(kTag, least)), hn::GetLane(hn::MaxOfLanes(kTag, most))};
}

void multiply(float* scores, const float* factors, float gain, int64_t count) {
    for (int64_t i = 0; i < count; i += kStep) {
        hn::Store(hn::Load(kTag, scores + i) * (hn::Load(kTag, factors + i) * splat(gain)), kTag, scores + i);
    }
}

void cap(float* scores, float* slopes, float scale, int64_t count) {
    for (int64_t i = 0; i < count; i += kStep) {
        const Floats capped = math::tanh(hn::Load(kTag, scores + i) * splat(scale));
        hn::Store(capped, kTag, scores + i);
        if (slopes != nullptr) hn::Store(hn::NegMulAdd(capped, capped, splat(1)) * splat(scale), kTag, slopes + i);
    }
}

void differentiate(const ScoreBlock& given, const RunningSoftmax& running, ScoreGradients arrays) {
    const auto [gradients, slopes, of_mask] = arrays;
    const ScoreBlock block = given;
    const int64_t width = running.width;
    const bool has_replaced = block.mask != nullptr && block.mask_replaces;
    for (int64_t lane = 0; lane < width; lane += kStep) {
        const Floats sums = hn::Load(kTag, running.sums + lane);
        const Floats factor = splat(1) / sums;
        const auto is_blind = sums == splat(kEndless);
        Floats expected = splat(0);
        for (int64_t key = 0, i = lane; key < block.keys; ++key, i += width) {
            const Floats weight = hn::IfThenZeroElse(is_blind, hn::Load(kTag, block.scores + i) * factor);
            hn::Store(weight, kTag, block.scores + i);
            expected += weight * hn::Load(kTag, gradients + i);
        }
        for (int64_t key = 0, i = lane; key < block.keys; ++key, i += width) {
            const Floats weight = hn::Load(kTag, block.scores + i);
            Floats gradient = weight * (hn::Load(kTag, gradients + i) - expected);
            if (of_mask != nullptr) hn::Store(gradient, kTag, of_mask + i);
            gradient *= slopes == nullptr ? splat(block.scale) : splat(block.scale) * hn::Load(kTag, slopes + i);
            if (has_replaced) {
                const Floats mask = block.mask_is_by_key ? splat(block.mask[key]) : hn::Load(kTag, block.mask + i);
                gradient = hn::IfThenElseZero(mask == splat(0), gradient);
            }
            hn::Store(gradient, kTag, gradients + i);
        }
    }
}

constexpr InnerLoops kInnerLoops{&weigh, &weigh_row, &normalise, &range_of, &multiply, &cap, &differentiate};

}  // namespace

const attention::InnerLoops* find_attention_loops() {
    return &kInnerLoops;
}

}  // namespace onnxweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxweld {

HWY_EXPORT(find_attention_loops);

const attention::InnerLoops& attention::inner_loops() {
    settle_simd_target();
    return *HWY_DYNAMIC_DISPATCH(find_attention_loops)();
}

}  // namespace onnxweld
#endif
