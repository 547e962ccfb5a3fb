// A maximum, sum or mean over a box is one over each of its axes in turn. That takes the sum of the window's extents in
// steps, not their product, and all but the last pass work on whole rows. A small window in float32 is a stencil.
#include "cpu/pool/pool.h"

#include <cmath>
#include <ranges>

#include "base/context.h"
#include "base/dtypes.h"
#include "base/memory.h"
#include "cpu/stencil/stencil.h"
#include "loop_ir/element_operations.h"

namespace onnxweld {
namespace {

template <class T, Pooling kPooling>
class Pool {
  public:
    Pool(Window window, int64_t channels) : window_(std::move(window)), channels_(channels) {
        // Axes that padding makes longer come last, so that no pass is larger than both the image and the result.
        Shape shape = window_.image;
        for (const bool grows : {false, true}) {
            for (size_t i = 0; i < shape.size(); ++i) {
                const WindowAxis& axis = window_.axes[i];
                if ((axis.positions > axis.image) != grows) continue;
                passes_.push_back({axis, shape.count(0, i), shape.count(i + 1, shape.size()), axis.whole_positions()});
                shape[i] = axis.positions;
                largest_pass_ = std::max(largest_pass_, shape.count());
                steps_ += static_cast<double>(shape.count()) * static_cast<double>(axis.most_taps_inside());
            }
        }
    }

    double flops() const { return steps_ * static_cast<double>(channels_); }

    void operator()(const Context& context, Addresses operands) const {
        const int64_t image_size = window_.image.count();
        const int64_t result_size = window_.positions.count();
        context.parallel_for(channels_, steps_, [&](int64_t first, int64_t last) {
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
    static constexpr T kIdentity = kPooling == Pooling::Max ? element::identity<Opcode::Max, T>() : T{0};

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
        return (kPooling == Pooling::PaddedMean ? axis.taps_inside_padding(position) : inside).size();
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

/// A float32 pool of a small window, which is faster whole than an axis at a time.
class StencilPool {
  public:
    StencilPool(Window window, Pooling pooling, int64_t channels)
        : window_(std::move(window)), pooling_(pooling), channels_(channels), stencil_(DType::Float32, window_) {}

    double steps() const { return static_cast<double>(window_.positions.count() * window_.taps.count()); }

    void operator()(const Context& context, Addresses operands) const {
        const bool is_max = pooling_ == Pooling::Max;
        const int64_t image_size = window_.image.count();
        const int64_t result_size = window_.positions.count();
        const Scratch divisors(is_max ? 0 : bytes_of(DType::Float32, window_.positions));
        if (!is_max) find_divisors(divisors.data<float>());
        const double cycles = static_cast<double>(image_size) / 2 + steps() / 8;
        context.parallel_for(channels_, cycles, [&](int64_t first, int64_t last) {
            const stencil::InnerLoops& loops = stencil_.loops;
            const stencil::Frame frame(stencil_, is_max ? -std::numeric_limits<double>::infinity() : 0);
            for (int64_t channel = first; channel < last; ++channel) {
                const bool may_have_nan = frame.load({operands[0], channels_ * image_size, channel * image_size});
                frame.fold(!is_max        ? loops.mean
                           : may_have_nan ? loops.max
                                          : loops.max_of_numbers,
                           static_cast<float*>(operands[1]) + channel * result_size, divisors.data());
            }
        });
    }

  private:
    /// From the last axis to the first, each position gets a multiple of what the later axes have so far.
    void find_divisors(float* divisors) const {
        divisors[0] = 1;
        int64_t done = 1;
        for (const WindowAxis& axis : std::views::reverse(window_.axes)) {
            for (int64_t position = axis.positions; position-- > 0;) {
                const Interval taps =
                    pooling_ == Pooling::PaddedMean ? axis.taps_inside_padding(position) : axis.taps_inside(position);
                for (int64_t i = 0; i < done; ++i)
                    divisors[position * done + i] = divisors[i] * static_cast<float>(taps.size());
            }
            done *= axis.positions;
        }
    }

    Window window_;
    Pooling pooling_;
    int64_t channels_;
    stencil::Stencil stencil_;
};

template <class T, Pooling kPooling>
Kernel pool_kernel_of(WindowRule rule, const Shape& taps) {
    return [rule = std::move(rule), taps](std::span<const Operand> operands) {
        const Shape& result = operands[1].shape;
        if (result.count() == 0) return Task();
        Window window = rule.place(operands[0].shape, taps, result);
        if (std::is_same_v<T, float> && kPooling == Pooling::Max && is_halving(window)) {
            return halving_max_pool(window, result.count(0, 2), false);
        }
        if (std::is_same_v<T, float> && kPooling != Pooling::SumOfMagnitudes && taps.count() <= kMostStencilTaps &&
            stencil::suits(window)) {
            const StencilPool pool(std::move(window), kPooling, result.count(0, 2));
            return Task{pool, pool.steps() * static_cast<double>(result.count(0, 2))};
        }
        const Pool<T, kPooling> pool(std::move(window), result.count(0, 2));
        return Task{pool, pool.flops()};
    };
}

}  // namespace

Kernel pool_kernel(DType dtype, Pooling pooling, WindowRule rule, const Shape& taps) {
    using enum Pooling;
    if (pooling == Max) {
        return with_type_among<float, double, int8_t, uint8_t>(
            dtype, [&]<class T>() { return pool_kernel_of<T, Max>(rule, taps); });
    }
    return with_float_type(dtype, [&]<class T>() {
        if (pooling == Mean) return pool_kernel_of<T, Mean>(rule, taps);
        if (pooling == PaddedMean) return pool_kernel_of<T, PaddedMean>(rule, taps);
        return pool_kernel_of<T, SumOfMagnitudes>(rule, taps);
    });
}

}  // namespace onnxweld
