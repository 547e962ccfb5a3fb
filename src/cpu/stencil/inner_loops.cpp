#include "cpu/stencil/inner_loops.h"

#include <limits>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/stencil/inner_loops.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE {
namespace {

using namespace stencil;

template <class T>
constexpr auto kWidth = static_cast<int64_t>(kLanes<T>);

/// Reads a line of an image as if it went on with padding at both ends.
template <class T>
struct PaddedLine {
    const T* images;
    int64_t size_of_images;
    int64_t offset;
    int64_t length;
    T padding;

    HWY_INLINE Vector<T> load(int64_t x) const {
        const Tag<T> tag;
        if (x >= 0 && x + kWidth<T> <= length) return hn::LoadU(tag, images + offset + x);
        if (offset + x < 0 || offset + x + kWidth<T> > size_of_images) return gather(x, 1);
        const auto before = [&](int64_t end) HWY_ATTR {
            return hn::FirstN(tag, static_cast<size_t>(std::clamp<int64_t>(end - x, 0, kWidth<T>)));
        };
        return hn::IfThenElse(hn::AndNot(before(0), before(length)), hn::LoadU(tag, images + (offset + x)),
                              hn::Set(tag, padding));
    }

    HWY_INLINE Vector<T> gather(int64_t x, int64_t stride) const {
        T lanes[kLanes<T>];
        for (T& lane : lanes) {
            lane = x >= 0 && x < length ? images[offset + x] : padding;
            x += stride;
        }
        return hn::LoadU(Tag<T>(), lanes);
    }
};

template <class T>
bool fill(void* frame, const Channel& channel, const Framing& framing, double padding) {
    const Tag<T> tag;
    const int64_t stride = framing.axis.stride;
    const int64_t phase_length = framing.phase_length;
    const int64_t first = -framing.axis.pad_before;
    PaddedLine<T> line{static_cast<const T*>(channel.images), channel.size_of_images, 0, framing.axis.image,
                       static_cast<T>(padding)};
    auto has_nan = hn::FirstN(tag, 0);
    for (const auto [in_frame, in_channel] : framing.lines) {
        line.offset = channel.offset + in_channel;
        T* const to = static_cast<T*>(frame) + in_frame;
        const auto store = [&](Vector<T> values, int64_t at) HWY_ATTR {
            hn::Store(values, tag, to + at);
            has_nan = hn::Or(has_nan, hn::IsNaN(values));
        };
        if (stride == 1) {
            for (int64_t x = 0; x < phase_length; x += kWidth<T>) store(line.load(first + x), x);
#if HWY_TARGET != HWY_SCALAR
        } else if (stride == 2) {
            for (int64_t x = 0; x < phase_length; x += kWidth<T>) {
                const Vector<T> lower = line.load(first + 2 * x);
                const Vector<T> upper = line.load(first + 2 * x + kWidth<T>);
                store(hn::ConcatEven(tag, upper, lower), x);
                store(hn::ConcatOdd(tag, upper, lower), phase_length + x);
            }
#endif
        } else {
            for (int64_t phase = 0; phase < stride; ++phase) {
                for (int64_t x = 0; x < phase_length; x += kWidth<T>)
                    store(line.gather(first + x * stride + phase, stride), phase * phase_length + x);
            }
        }
    }
    return !hn::AllFalse(tag, has_nan);
}

enum class Fold : uint8_t { WeightedSum, Mean, Max, MaxOfNumbers };

/// Folds kTaps taps of a column into the results. Each input is loaded once, for all the lines that read it.
template <Fold kFold, int kTaps, class T, int kLines>
HWY_INLINE void fold_taps(Vector<T> (&results)[kLines], const T* from, int64_t step, const T* factors, int64_t tap,
                          int64_t tap_step) {
    const Tag<T> tag;
    Vector<T> weights[kTaps];
#pragma GCC unroll 8
    for (int i = 0; i < kTaps; ++i)
        weights[i] = hn::Set(tag, kFold == Fold::WeightedSum ? factors[tap + i * tap_step] : 0);
#pragma GCC unroll 16
    for (int line = 0; line < kLines + kTaps - 1; ++line) {
        Vector<T> x = hn::LoadU(tag, from + line * step);
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
        if constexpr (kTaps > 1) asm("" : "+v"(x.raw));  // Or the compiler would load it again for each use.
#endif
#pragma GCC unroll 8
        for (int i = 0; i < kTaps; ++i) {
            if (line < i || line - i >= kLines) continue;
            Vector<T>& result = results[line - i];
            if constexpr (kFold == Fold::WeightedSum) result = hn::MulAdd(x, weights[i], result);
            if constexpr (kFold == Fold::Mean) result += x;
            if constexpr (kFold == Fold::Max) result = max_keeping_nan(result, x);
            if constexpr (kFold == Fold::MaxOfNumbers) result = hn::Max(result, x);
        }
    }
}

template <Fold kFold, class T, int kLines>
HWY_NOINLINE void fold_band(T* result, const T* frame, const T* factors, const Windows& windows, Windows::Band band) {
    const Tag<T> tag;
    const std::span<const Windows::Column> columns = windows.columns;
    const int64_t length = windows.line_length;
    const int64_t step = windows.frame_step;
    const int64_t result_step = windows.result_step;
    const int64_t tap_step = windows.tap_step;
    const int64_t column_taps = windows.column_taps;
    for (int64_t x = 0; x < length; x += kWidth<T>) {
        Vector<T> results[kLines];
#pragma GCC unroll 8
        for (Vector<T>& each : results)
            each = hn::Set(tag, kFold >= Fold::Max ? -std::numeric_limits<T>::infinity() : 0);
        for (const Windows::Column column : columns) {
            int64_t done = 0;
            const auto fold_each = [&]<int kTaps>() __attribute__((always_inline)) HWY_ATTR {
                for (; done + kTaps <= column_taps; done += kTaps) {
                    const T* const from = frame + band.in_frame + column.in_frame + done * step + x;
                    fold_taps<kFold, kTaps>(results, from, step, factors, column.tap + done * tap_step, tap_step);
                }
            };
            if constexpr (kLines > 1 && kFold == Fold::WeightedSum) fold_each.template operator()<7>();
            if constexpr (kLines > 1 && kFold == Fold::WeightedSum) fold_each.template operator()<5>();
            if constexpr (kLines > 1) fold_each.template operator()<3>();
            fold_each.template operator()<1>();
        }
        const auto count = static_cast<size_t>(std::min(kWidth<T>, length - x));
#pragma GCC unroll 8
        for (int line = 0; line < kLines; ++line) {
            const int64_t at = band.in_result + line * result_step + x;
            if constexpr (kFold == Fold::Mean) results[line] /= load_first(factors + at, count);
            count == kLanes<T> ? hn::StoreU(results[line], tag, result + at)
                               : store_first(results[line], result + at, count);
        }
    }
}

template <Fold kFold, class T>
void fold(void* result, const void* frame, const void* factors, const Windows& windows) {
    for (const Windows::Band& band : windows.bands) {
        const auto run = band.lines == 8   ? fold_band<kFold, T, 8>
                         : band.lines == 4 ? fold_band<kFold, T, 4>
                                           : fold_band<kFold, T, 1>;
        run(static_cast<T*>(result), static_cast<const T*>(frame), static_cast<const T*>(factors), windows, band);
    }
}

constexpr InnerLoops kForFloats{kWidth<float>,
                                &fill<float>,
                                &fold<Fold::WeightedSum, float>,
                                &fold<Fold::Mean, float>,
                                &fold<Fold::Max, float>,
                                &fold<Fold::MaxOfNumbers, float>};
constexpr InnerLoops kForDoubles{kWidth<double>, &fill<double>, &fold<Fold::WeightedSum, double>};

}  // namespace

const stencil::InnerLoops* find_stencil_loops(DType dtype) {
    return dtype == DType::Float32 ? &kForFloats : &kForDoubles;
}

}  // namespace onnxweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxweld {

HWY_EXPORT(find_stencil_loops);

const stencil::InnerLoops& stencil::inner_loops(DType dtype) {
    settle_simd_target();
    return *HWY_DYNAMIC_DISPATCH(find_stencil_loops)(dtype);
}

}  // namespace onnxweld
#endif
