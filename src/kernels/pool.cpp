// A maximum, sum or mean over a box is one over each of its axes in turn. That takes the sum of the window's extents in
// steps, not their product, and all but the last pass work on whole rows.
#include "kernels/pool.h"

#include <cmath>
#include <limits>

#include "base/dtypes.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "kernels/pool_halving.h"

namespace onnxweld {
namespace {

template <class T>
constexpr T kLowest = std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : -std::numeric_limits<T>::infinity();

/// Those that have no tap in the padding.
Interval whole_positions(const WindowAxis& axis) {
    const int64_t first = axis.positions_inside(0).first;
    return {first, std::max(first, axis.positions_inside(axis.taps - 1).last)};
}

template <class T, Pooling kPooling>
class Pool {
  public:
    Pool(Window window, int64_t channels) : window_(std::move(window)), channels_(channels) {
        Shape shape = window_.image;
        for (size_t i = 0; i < shape.size(); ++i) {
            const WindowAxis& axis = window_.axes[i];
            passes_.push_back({axis, shape.count(0, i), shape.count(i + 1, shape.size()), whole_positions(axis)});
            shape[i] = axis.positions;
            largest_pass_ = std::max(largest_pass_, shape.count());
            steps_ += static_cast<double>(shape.count()) * static_cast<double>(std::min(axis.taps, axis.image));
        }
    }

    double flops() const { return steps_ * static_cast<double>(channels_); }

    void operator()(Addresses operands) const {
        const int64_t image_size = window_.image.count();
        const int64_t result_size = window_.positions.count();
        parallel_for(channels_, steps_, [&](int64_t first, int64_t last) {
            const Scratch between(static_cast<size_t>(checked_product(largest_pass_, 2 * sizeof(T))));
            for (int64_t channel = first; channel < last; ++channel) {
                const T* from = static_cast<const T*>(operands[0]) + channel * image_size;
                for (size_t i = 0; i < passes_.size(); ++i) {
                    T* to = i + 1 == passes_.size() ? static_cast<T*>(operands[1]) + channel * result_size
                                                    : between.data<T>() + i % 2 * largest_pass_;
                    run_pass(passes_[i], to, from);
                    from = to;
                }
            }
        });
    }

  private:
    static constexpr bool kIsMean = kPooling == Pooling::Mean || kPooling == Pooling::PaddedMean;
    static constexpr T kIdentity = kPooling == Pooling::Max ? kLowest<T> : T{0};

    /// From [outer, image, inner] to [outer, positions, inner].
    struct Pass {
        WindowAxis axis;
        int64_t outer;
        int64_t inner;
        Interval whole;
    };

    template <class Total>
    static Total combine(Total total, Total x) {
        if constexpr (kPooling == Pooling::Max) return x > total || std::isnan(x) ? x : total;
        return static_cast<Total>(total + (kPooling == Pooling::SumOfMagnitudes && x < 0 ? -x : x));
    }

    static int64_t divisor(const WindowAxis& axis, int64_t position, Interval inside) {
        if (kPooling != Pooling::PaddedMean) return inside.size();
        const int64_t padded = axis.pad_before + axis.image + axis.pad_after;
        return steps_inside(position * axis.stride, axis.dilation, axis.taps, padded).size();
    }

    static void run_pass(const Pass& pass, T* to, const T* from) {
        const WindowAxis& axis = pass.axis;
        // Along the last axis, the whole windows side by side take the place of a row.
        const Interval together = pass.inner == 1 && pass.whole.size() > 0 ? pass.whole : Interval{-1, -1};
        for (int64_t position = 0; position < axis.positions;) {
            const bool is_together = position == together.first;
            const Interval taps = axis.taps_inside(position);
            const int64_t start = taps.size() > 0 ? axis.coordinate(position, taps.first) : 0;
            const Rows rows{taps.size(), axis.dilation * pass.inner, is_together ? together.size() : pass.inner,
                            is_together ? axis.stride : 1, divisor(axis, position, taps)};
            for (int64_t outer = 0; outer < pass.outer; ++outer) {
                fold(to + (outer * axis.positions + position) * pass.inner,
                     from + (outer * axis.image + start) * pass.inner, rows);
            }
            position += is_together ? together.size() : 1;
        }
    }

    /// Rows that are combined into one.
    struct Rows {
        int64_t count;
        int64_t spacing;
        int64_t length;
        int64_t stride;
        int64_t divisor;
    };

    static void fold(T* to, const T* from, const Rows& rows) {
        if (rows.length == 1 || rows.count > kMostNarrowTerms) return fold_columns(to, from, rows);
        std::fill_n(to, rows.length, kIdentity);
        for (int64_t row = 0; row < rows.count; ++row) {
            // Constant strides let the common cases vectorise.
            if (rows.stride == 1) {
                combine_row(to, from + row * rows.spacing, rows.length, std::integral_constant<int, 1>());
            } else if (rows.stride == 2) {
                combine_row(to, from + row * rows.spacing, rows.length, std::integral_constant<int, 2>());
            } else {
                combine_row(to, from + row * rows.spacing, rows.length, rows.stride);
            }
        }
        if constexpr (kIsMean) {
            for (int64_t i = 0; i < rows.length; ++i) to[i] /= static_cast<T>(rows.divisor);
        }
    }

    static void combine_row(T* __restrict to, const T* __restrict from, int64_t length, auto stride) {
        for (int64_t i = 0; i < length; ++i) to[i] = combine(to[i], from[i * stride]);
    }

    static void fold_columns(T* to, const T* from, const Rows& rows) {
        for (int64_t i = 0; i < rows.length; ++i) {
            double total = kIdentity;
            for (int64_t row = 0; row < rows.count; ++row) {
                total = combine<double>(total, from[row * rows.spacing + i * rows.stride]);
            }
            to[i] = static_cast<T>(kIsMean ? total / static_cast<double>(rows.divisor) : total);
        }
    }

    Window window_;
    int64_t channels_;
    std::vector<Pass> passes_;
    int64_t largest_pass_ = 0;
    double steps_ = 0;
};

template <class T, Pooling kPooling>
Kernel pool_kernel_of(WindowRule rule, const Shape& taps) {
    return [rule = std::move(rule), taps](std::span<const Operand> operands) {
        const Shape& result = operands[1].shape;
        if (result.count() == 0) return Task{[](Addresses) {}};
        Window window = rule.place(operands[0].shape, taps, result);
        if (std::is_same_v<T, float> && kPooling == Pooling::Max && is_halving(window)) {
            return halving_max_pool(window, result.count(0, 2), false);
        }
        const Pool<T, kPooling> pool(std::move(window), result.count(0, 2));
        return Task{pool, pool.flops()};
    };
}

/// The first largest element of a window, or its first NaN, and the sum of its coordinates times `numbering`.
template <class T>
std::pair<T, int64_t> find_maximum(const T* image, const Window& window, const Shape& position, const Shape& strides,
                                   const Shape& numbering) {
    Shape corner;
    Shape inside;
    for (size_t i = 0; i < position.size(); ++i) {
        const Interval taps = window.axes[i].taps_inside(position[i]);
        if (taps.size() == 0) return {kLowest<T>, -1};
        corner.push_back(window.axes[i].coordinate(position[i], taps.first));
        inside.push_back(taps.size());
    }
    std::pair best(image[offset_of(corner, strides)], offset_of(corner, numbering));
    Shape point = corner;
    for (Shape tap = zeros(inside.size()); best.first == best.first && advance(tap, inside);) {
        for (size_t i = 0; i < tap.size(); ++i) point[i] = corner[i] + tap[i] * window.axes[i].dilation;
        const T x = image[offset_of(point, strides)];
        if (!(x <= best.first)) best = {x, offset_of(point, numbering)};
    }
    return best;
}

/// Windows that have no tap in the padding, and no NaN, take a short way.
template <class T>
class IndexedMaxPool {
  public:
    IndexedMaxPool(Window window, int64_t channels, StorageOrder order)
        : window_(std::move(window)),
          strides_(dense_strides(window_.image)),
          numbering_(strides_),
          lines_(window_.positions),
          channels_(channels) {
        lines_.back() = 1;
        for (size_t i = 0; order == StorageOrder::ColumnMajor && i < numbering_.size(); ++i) {
            numbering_[i] = window_.image.count(0, i);
        }
        for (const WindowAxis& axis : window_.axes) whole_.push_back(whole_positions(axis));
        if (std::ranges::any_of(whole_, [](Interval whole) { return whole.size() == 0; })) return;
        Shape tap = zeros(strides_.size());
        do {
            Shape point = tap;
            for (size_t i = 0; i < tap.size(); ++i) point[i] *= window_.axes[i].dilation;
            taps_.push_back({offset_of(point, strides_), offset_of(point, numbering_)});
        } while (advance(tap, window_.taps));
    }

    double flops() const {
        auto steps = static_cast<double>(channels_ * window_.positions.count());
        for (const WindowAxis& axis : window_.axes) steps *= static_cast<double>(std::min(axis.taps, axis.image));
        return steps;
    }

    void operator()(Addresses operands) const {
        constexpr double kCyclesPerTap = 3;
        const int64_t lines = lines_.count();
        const int64_t length = window_.positions.back();
        const int64_t image_size = window_.image.count();
        const double cycles = kCyclesPerTap * flops() / static_cast<double>(channels_ * lines);
        parallel_for(channels_ * lines, cycles, [&](int64_t first, int64_t last) {
            Shape position = index_at(first % lines, lines_);
            for (int64_t line = first; line < last; ++line, advance(position, lines_)) {
                const int64_t start = line / lines * image_size;
                run_line(static_cast<const T*>(operands[0]) + start, start, position,
                         static_cast<T*>(operands[1]) + line * length,
                         static_cast<int64_t*>(operands[2]) + line * length);
                position.back() = 0;
            }
        });
    }

  private:
    /// Where an element lies, and what it adds to an index.
    struct Place {
        int64_t offset;
        int64_t number;
    };

    void run_line(const T* image, int64_t start, Shape& position, T* values, int64_t* indices) const {
        Interval whole = whole_.back();
        Place corner{0, start};
        for (size_t i = 0; i < position.size(); ++i) {
            const int64_t at = i + 1 == position.size() ? whole.first : position[i];
            if (at < whole_[i].first || at >= whole_[i].last) {
                whole = {0, 0};
                break;
            }
            corner.offset += window_.axes[i].coordinate(at, 0) * strides_[i];
            corner.number += window_.axes[i].coordinate(at, 0) * numbering_[i];
        }
        if (!run_whole(image, corner, whole, values, indices)) whole = {0, 0};
        for (const Interval border : {Interval{0, whole.first}, Interval{whole.last, window_.positions.back()}}) {
            for (int64_t i = border.first; i < border.last; ++i) {
                position.back() = i;
                const auto [value, index] = find_maximum(image, window_, position, strides_, numbering_);
                values[i] = value;
                indices[i] = index < 0 ? index : start + index;
            }
        }
    }

    /// False if it met a NaN. Which tap wins cannot be predicted, so there is no branch on that.
    bool run_whole(const T* image, Place corner, Interval positions, T* values, int64_t* indices) const {
        const int64_t stride = window_.axes.back().stride;
        const Place step{stride, stride * numbering_.back()};
        const std::span<const Place> taps = taps_;
        bool has_nan = false;
        for (int64_t i = positions.first; i < positions.last; ++i) {
            T best = kLowest<T>;
            int64_t number = 0;
            for (const Place tap : taps) {
                const T x = image[corner.offset + tap.offset];
                has_nan |= std::isnan(x);
                number += (tap.number - number) & -static_cast<int64_t>(x > best);
                best = x > best ? x : best;
            }
            values[i] = best;
            indices[i] = corner.number + number;
            corner = {corner.offset + step.offset, corner.number + step.number};
        }
        return !has_nan;
    }

    Window window_;
    Shape strides_;
    Shape numbering_;
    Shape lines_;
    int64_t channels_;
    std::vector<Interval> whole_;
    std::vector<Place> taps_;  ///< From the first. None if no window is whole.
};

template <class T>
Task indexed_max_pool(Window window, int64_t channels, StorageOrder order) {
    if (std::is_same_v<T, float> && order == StorageOrder::RowMajor && is_halving(window)) {
        return halving_max_pool(window, channels, true);
    }
    const IndexedMaxPool<T> pool(std::move(window), channels, order);
    return {pool, pool.flops()};
}

template <class Body>
decltype(auto) with_max_pool_type(DType dtype, Body&& body) {
    return with_type_among<float, double, int8_t, uint8_t>(dtype, std::forward<Body>(body));
}

}  // namespace

Kernel pool_kernel(DType dtype, Pooling pooling, WindowRule rule, const Shape& taps) {
    using enum Pooling;
    if (pooling == Max) return with_max_pool_type(dtype, [&]<class T>() { return pool_kernel_of<T, Max>(rule, taps); });
    return with_float_type(dtype, [&]<class T>() {
        if (pooling == Mean) return pool_kernel_of<T, Mean>(rule, taps);
        if (pooling == PaddedMean) return pool_kernel_of<T, PaddedMean>(rule, taps);
        return pool_kernel_of<T, SumOfMagnitudes>(rule, taps);
    });
}

Kernel indexed_max_pool_kernel(DType dtype, StorageOrder order, WindowRule rule, const Shape& taps) {
    const auto make = with_max_pool_type(dtype, []<class T>() { return &indexed_max_pool<T>; });
    return [make, order, rule = std::move(rule), taps](std::span<const Operand> operands) {
        const Shape& result = operands[1].shape;
        if (result.count() == 0) return Task{[](Addresses) {}};
        return make(rule.place(operands[0].shape, taps, result), result.count(0, 2), order);
    };
}

}  // namespace onnxweld
