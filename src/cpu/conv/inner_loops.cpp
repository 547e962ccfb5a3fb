#include "cpu/conv/inner_loops.h"

#include <cstring>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conv/inner_loops.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/shim-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE {
namespace {

/// Up to a vector of elements that lie `kStride` apart. Touches no memory after the last.
template <int kStride, class T>
HWY_INLINE Vector<T> load_spaced(const T* from, size_t count) {
    if constexpr (kStride == 1 || kLanes<T> == 1) {
        return load_first(from, count);
    } else {
        const size_t span = 2 * count - 1;
        const Vector<T> upper = span > kLanes<T> ? load_first(from + kLanes<T>, span - kLanes<T>) : hn::Zero(Tag<T>());
        return ConcatEven(Tag<T>(), upper, load_first(from, std::min(span, kLanes<T>)));
    }
}

template <int kStride, class T>
HWY_INLINE void copy_spaced(T* to, const T* from, size_t count) {
    for (; count > kLanes<T>; count -= kLanes<T>, to += kLanes<T>, from += kStride * kLanes<T>) {
        hn::StoreU(load_spaced<kStride>(from, kLanes<T>), Tag<T>(), to);
    }
    store_first(load_spaced<kStride>(from, count), to, count);
}

template <class T>
void copy_runs(void* rows, int64_t row_stride, const void* channels, int64_t channel_size, int64_t count,
               std::span<const Run> runs, int64_t stride) {
    for (const Run run : runs) {
        T* to = static_cast<T*>(rows) + run.in_row;
        const T* from = static_cast<const T*>(channels) + run.in_image;
        for (int64_t left = count; left > 0; --left, to += row_stride, from += channel_size) {
            if (stride == 1) {
                copy_spaced<1>(to, from, static_cast<size_t>(run.count));
            } else if (stride == 2) {
                copy_spaced<2>(to, from, static_cast<size_t>(run.count));
            } else {
                for (int64_t i = 0; i < run.count; ++i) to[i] = from[i * stride];
            }
        }
    }
}

/// What a window reads of a line is too short to repay a call of memcpy. The last piece overlaps the one before.
template <size_t kPiece = std::max<size_t>(kLanes<uint8_t>, 16)>
HWY_INLINE void copy_bytes(std::byte* to, const std::byte* from, size_t count) {
    if constexpr (kPiece > 0) {
        if (count < kPiece) return copy_bytes<kPiece / 2>(to, from, count);
        using Piece [[gnu::vector_size(kPiece), gnu::aligned(1), gnu::may_alias]] = uint8_t;
        const auto copy = [&](size_t at) HWY_ATTR {
            *reinterpret_cast<Piece*>(to + at) = *reinterpret_cast<const Piece*>(from + at);
        };
        for (size_t at = 0; at + kPiece < count; at += kPiece) copy(at);
        copy(count - kPiece);
    }
}

void copy_windows(std::byte* to, int64_t row_bytes, const ImageLine& line) {
    const auto [pixels, pixel_stride, pixel_bytes, byte_stride, padding, given, positions] = line;
    const WindowAxis axis = given;
    const auto window_bytes = static_cast<size_t>(axis.taps * pixel_bytes);
    const bool is_dense = byte_stride == 1 && (axis.taps == 1 || axis.dilation * pixel_stride == pixel_bytes);
    int64_t start = axis.coordinate(positions.first, 0);
    for (int64_t left = positions.size(); left > 0; --left, start += axis.stride, to += row_bytes) {
        if (pixels == nullptr) {
            std::memset(to, padding, window_bytes);
        } else if (is_dense && start >= 0 && start + (axis.taps - 1) * axis.dilation < axis.image) {
            copy_bytes(to, pixels + start * pixel_stride, window_bytes);
        } else {
            for (int64_t tap = 0, x = start; tap < axis.taps; ++tap, x += axis.dilation) {
                std::byte* const pixel = to + tap * pixel_bytes;
                if (x < 0 || x >= axis.image) {
                    std::memset(pixel, padding, static_cast<size_t>(pixel_bytes));
                } else if (byte_stride == 1) {
                    copy_bytes(pixel, pixels + x * pixel_stride, static_cast<size_t>(pixel_bytes));
                } else {
                    for (int64_t i = 0; i < pixel_bytes; ++i) pixel[i] = pixels[x * pixel_stride + i * byte_stride];
                }
            }
        }
    }
}

/// Adds `count` elements, times `factor`, to places that lie `kStride` apart. Touches no memory after the last.
template <int kStride, class T>
HWY_INLINE void add_spaced(T* to, const T* from, size_t count, Vector<T> factor) {
    constexpr size_t kStep = std::max<size_t>(kLanes<T> / kStride, 1);
    for (size_t i = 0; i < count; i += kStep, to += kStride * kStep) {
        const size_t taken = std::min(kStep, count - i);
        const size_t span = kStride * (taken - 1) + 1;
        const Vector<T> terms = load_first(from + i, taken);
        const Vector<T> sums = load_first(to, span);
        if constexpr (kStride == 1 || kLanes<T> == 1) {
            store_first(hn::MulAdd(terms, factor, sums), to, span);
        } else {
            const auto halves = hn::ShiftRight<1>(hn::Iota(hn::RebindToSigned<Tag<T>>(), 0));
            const Vector<T> twice = hn::TableLookupLanes(terms, hn::IndicesFromVec(Tag<T>(), halves));
            store_first(hn::OddEven(sums, hn::MulAdd(twice, factor, sums)), to, span);
        }
    }
}

template <class T>
void add_runs(void* image, const void* row, std::span<const Run> runs, int64_t stride, const void* factor) {
    const T scale = *static_cast<const T*>(factor);
    for (const Run run : runs) {
        T* to = static_cast<T*>(image) + run.in_image;
        const T* from = static_cast<const T*>(row) + run.in_row;
        if (stride == 1) {
            add_spaced<1>(to, from, static_cast<size_t>(run.count), hn::Set(Tag<T>(), scale));
        } else if (stride == 2) {
            add_spaced<2>(to, from, static_cast<size_t>(run.count), hn::Set(Tag<T>(), scale));
        } else {
            for (int64_t i = 0; i < run.count; ++i) to[i * stride] += from[i] * scale;
        }
    }
}

template <class T>
constexpr ConvLoops kConvLoops{&copy_windows, &copy_runs<T>, &add_runs<T>};

}  // namespace

const ConvLoops* find_conv_loops(DType dtype) {
    return dtype == DType::Float32 ? &kConvLoops<float> : &kConvLoops<double>;
}

}  // namespace onnxweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxweld {

HWY_EXPORT(find_conv_loops);

const ConvLoops& conv_loops(DType dtype) {
    settle_simd_target();
    return *HWY_DYNAMIC_DISPATCH(find_conv_loops)(dtype);
}

}  // namespace onnxweld
#endif
