#include "ops/tensor/pad.h"

#include "base/context.h"
#include "base/memory.h"
#include "base/shapes.h"
#include "base/tensors.h"
#include "loop_ir/window.h"
#include "ops/gradient_pieces.h"
#include "ops/rules.h"
#include "ops/simple_kernel.h"

namespace onnxweld {
namespace {

enum class Mode : uint8_t { Constant, Reflect, Edge, Wrap };

// Far more than memory holds, and far enough from the end of int64 that sums of pads and extents do not overflow.
constexpr int64_t kLargestPad = int64_t{1} << 60;

Mode mode_of(const Call& c) {
    return static_cast<Mode>(c.attributes.choice("mode", {"constant", "reflect", "edge", "wrap"}));
}

Axes padded_axes(const Call& c) {
    return c.has(3) ? distinct_axes(c.fixed_integers(3), c.rank(0)) : axis_range(0, c.rank(0));
}

Type infer_padded(const Call& c) try {
    expect_indices(c, 1);
    expect_rank(c, 1, 1);
    if (c.has(2)) {
        if (c.dtype(2) != c.dtype(0)) fail<ModelError>("the value must be {}, not {}", c.dtype(0), c.dtype(2));
        require(product(c.dims(2)) <= 1, "the value must be a scalar, not of shape {}", c.dims(2));
    }
    const Axes axes = padded_axes(c);
    const Dims pads = c.sizes(1);
    if (pads.size() != 2 * axes.size()) fail<ModelError>("it has {} pads for {} axes", pads.size(), axes.size());
    for (const Dim pad : pads) require(pad >= -kLargestPad && pad <= kLargestPad, "the pad {} is too large", pad);
    Type result = same_as_input(c);
    for (size_t i = 0; i < axes.size(); ++i) {
        result.dims[axes[i]] = result.dims[axes[i]] + pads[i] + pads[axes.size() + i];
    }
    return result;
} catch (const Undetermined&) {
    if (!c.has(3)) throw;
    return with_axes_added(c, 0);
}

/// Before opset 11, the value was a float attribute, whatever the dtype of the data.
void upgrade_pad(const Revision& r) {
    if (r.opset >= 11) return;
    r.attribute_to_input("paddings", 1);
    r.attribute_to_input("pads", 1);
    Attributes& attributes = r.node.attributes;
    if (const double value = attributes.real("value", 0); value != 0) attributes.set("_value", value);
    attributes.erase("value");
}

void downgrade_pad(const Revision& r) {
    if (r.opset < 18 && r.node.inputs.size() > 3) fail<UnsupportedError>("opset {} has no input 'axes'", r.opset);
    if (r.opset < 19 && r.node.attributes.string("mode", "") == "wrap") {
        fail<UnsupportedError>("opset {} has no mode 'wrap'", r.opset);
    }
}

/// The kernel takes two pads for every axis, and its value as an input.
Exprs to_plain_form(const Call& c) {
    const std::optional<Dims>& known = c.type(1).contents;
    if (known && std::ranges::all_of(*known, [](Dim pad) { return pad.is(0); })) return {c.in(0)};
    if (!c.has(3) && !c.attributes.has("_value")) return {};
    const Expr x = c.in(0);
    Expr pads = c.in(1);
    if (c.has(3)) {
        const Axes axes = padded_axes(c);
        std::vector<int64_t> places(2 * x.rank(), 2 * std::ssize(axes));
        for (int64_t i = 0; i < std::ssize(axes); ++i) {
            places[axes[i]] = i;
            places[x.rank() + axes[i]] = std::ssize(axes) + i;
        }
        pads = gather(concat({cast(pads, DType::Int64), integers(x, {0})}, 0), integers(x, places), 0);
    }
    const Expr value = c.attributes.has("_value") ? scalar(x, x.dtype(), c.attributes.real("_value", 0)) : c.in(2);
    return {apply("Pad", {x, pads, value}, {{"mode", c.attributes.string("mode", "constant")}})};
}

/// The gradient of the data, one padded axis at a time. Cutting off a constant border is a view.
Expr unpadded(const Backward& b) {
    const Dims known = b.sizes(1);
    const Expr pads = cast(b.in(1), DType::Int64);
    const bool only_grows = std::ranges::all_of(known, [](Dim pad) { return holds(pad >= 0); });
    Expr g = b.grad();
    if (mode_of(b) == Mode::Constant && !only_grows) return apply("Pad", {g, -pads});
    const auto rank = static_cast<int64_t>(g.rank());
    for (int64_t axis = 0; axis < rank; ++axis) {
        if (known[axis].is(0) && known[rank + axis].is(0)) continue;
        const Expr extent = dim(b.in(0), axis);
        if (mode_of(b) == Mode::Constant) {
            g = slice(g, axis, gather(pads, axis, 0), gather(pads, axis, 0) + extent);
        } else {
            const Expr sources =
                apply("Pad", {iota(extent), gather(pads, integers(g, {axis, rank + axis}), 0)}, b.attributes);
            g = scatter_add(g, sources, axis, extent);
        }
    }
    return g;
}

/// For axes that are not known yet: the input's positions, padded in the same way, say where each element came from.
Expr unpadded_by_scattering(const Backward& b) {
    const Exprs extents = dims(b.in(0));
    const Expr count = size_product(extents);  // Also a spare position, for a constant border.
    const Expr sources = apply("Pad", {numbered(b.in(0), extents), b.in(1), count, b.in(3)}, b.attributes);
    const Expr sums = scatter_add(reshape(b.grad(), {-1}), reshape(sources, {-1}), 0, count + 1);
    return reshape(slice(sums, 0, 0, count), extents);
}

Exprs pad_gradient(const Backward& b) {
    const Expr of_data = b.has(3) ? unpadded_by_scattering(b) : unpadded(b);
    if (!b.wants(2) || mode_of(b) != Mode::Constant) return {of_data};
    const Expr is_border = apply("Pad", {zeros_like(b.in(0)), b.in(1), scalar(b.out(), b.dtype(0), 1), b.in(3)}) > 0;
    return {of_data, {}, sum_to_single(where(is_border, b.grad(), 0), b.in(2))};
}

/// Negative pads crop first, and the other modes repeat only what is kept.
struct PaddedAxis {
    static constexpr int64_t kFill = -1;

    Mode mode;
    int64_t before;
    Interval kept;

    /// The input's coordinate for one of the result, or kFill.
    int64_t source(int64_t coordinate) const {
        const int64_t at = coordinate - before - kept.first;
        const int64_t size = kept.size();
        if (at >= 0 && at < size) return kept.first + at;
        const auto modulo = [&](int64_t period) { return (at % period + period) % period; };
        switch (mode) {
            case Mode::Constant: return kFill;
            case Mode::Edge: return at < 0 ? kept.first : kept.last - 1;
            case Mode::Wrap: return kept.first + modulo(size);
            default: return size == 1 ? kept.first : kept.last - 1 - std::abs(modulo(2 * size - 2) - (size - 1));
        }
    }
};

/// One for each axis up to the last that has a pad.
std::vector<PaddedAxis> describe_axes(const Shape& shape, const Array& pads, Mode mode) {
    std::vector<PaddedAxis> axes;
    size_t count = 0;
    for (int64_t i = 0; i < std::ssize(shape); ++i) {
        const int64_t before = pads.integer(i);
        const int64_t after = pads.integer(std::ssize(shape) + i);
        const Interval kept{std::max<int64_t>(-before, 0), shape[i] + std::min<int64_t>(after, 0)};
        if (kept.size() <= 0 && mode != Mode::Constant) fail<InputError>("axis {} has no elements to repeat", i);
        axes.push_back({mode, before, kept});
        if (before != 0 || after != 0) count = axes.size();
    }
    axes.resize(count);
    return axes;
}

/// Some consecutive coordinates of the result, and the first of theirs in the input, or kFill.
struct Stretch {
    int64_t count;
    int64_t source;
};

std::vector<Stretch> stretches_of(const PaddedAxis& axis, int64_t extent) {
    std::vector<Stretch> stretches;
    const int64_t kept_from = axis.before + axis.kept.first;
    if (axis.mode != Mode::Constant) expect_room_for<Stretch>(extent - axis.kept.size() + 1);
    for (int64_t i = 0; i < extent; i += stretches.back().count) {
        const int64_t source = axis.source(i);
        const int64_t filled = (i < kept_from ? std::min(kept_from, extent) : extent) - i;
        stretches.push_back({source == PaddedAxis::kFill ? filled : i == kept_from ? axis.kept.size() : 1, source});
    }
    return stretches;
}

template <class T>
class Padder {
  public:
    Padder(const Array& x, const Array& y, std::span<const PaddedAxis> axes, const T& value)
        : from_strides_(dense_strides(x.shape)), to_strides_(dense_strides(y.shape)), value_(value) {
        for (size_t i = 0; i < axes.size(); ++i) stretches_.push_back(stretches_of(axes[i], y.shape[i]));
    }

    /// Fills the result along the axes from this one on.
    void fill(size_t axis, T* to, const T* from) const {
        for (const auto [count, source] : stretches_[axis]) {
            const int64_t size = count * to_strides_[axis];
            const auto source_at = [&, first = source](int64_t i) { return from + (first + i) * from_strides_[axis]; };
            if (axis + 1 < stretches_.size() && source != PaddedAxis::kFill) {
                for (int64_t i = 0; i < count; ++i) fill(axis + 1, to + i * to_strides_[axis], source_at(i));
            } else if (size == 1) {
                *to = source == PaddedAxis::kFill ? value_ : *source_at(0);
            } else {
                source == PaddedAxis::kFill ? std::fill_n(to, size, value_) : std::copy_n(source_at(0), size, to);
            }
            to += size;
        }
    }

  private:
    Shape from_strides_;
    Shape to_strides_;
    const T& value_;
    std::vector<std::vector<Stretch>> stretches_;
};

template <class T>
void pad(const Arrays& a, Mode mode) {
    const Array x = a.in(0);
    const Array y = a.out(0);
    if (y.shape.count() == 0) return;
    const std::vector<PaddedAxis> axes = describe_axes(x.shape, a.in(1), mode);
    if (axes.empty()) return static_cast<void>(std::copy_n(x.data<T>(), x.shape.count(), y.data<T>()));
    const T value = a.has(2) && a.in(2).shape.count() == 1 ? *a.in(2).data<T>() : T();
    const Padder<T> padder(x, y, axes, value);

    // Threads share slices, by the outer axes. Each costs as much to start as a few hundred elements.
    constexpr int64_t kSliceElements = 1 << 14;
    constexpr int64_t kEnoughSlices = 16;
    size_t outer = 0;
    while (outer + 1 < axes.size() && y.shape.count(outer, y.shape.size()) > kSliceElements &&
           y.shape.count(0, outer) < kEnoughSlices)
        ++outer;
    const Shape slices(std::span(y.shape.begin(), outer));
    const Shape strides = dense_strides(x.shape);
    const int64_t length = y.shape.count(outer, y.shape.size());
    a.context.parallel_for(slices.count(), 20 + static_cast<double>(length) / 4, [&](int64_t first, int64_t last) {
        Shape index = index_at(first, slices);
        for (int64_t slice = first; slice < last; ++slice, advance(index, slices)) {
            Shape source = index;
            for (size_t i = 0; i < outer; ++i) source[i] = axes[i].source(index[i]);
            T* const to = y.data<T>() + slice * length;
            if (std::ranges::count(source, PaddedAxis::kFill) > 0) {
                std::fill_n(to, length, value);
            } else {
                padder.fill(outer, to, x.data<T>() + offset_of(source, strides));
            }
        }
    });
}

const Register kPad(Op{
    .name = "Pad",
    .inputs = {2, 4},
    .keeps_half = true,
    .upgrade = upgrade_pad,
    .downgrade = downgrade_pad,
    .infer = infer_padded,
    .decompose = to_plain_form,
    .gradient = pad_gradient,
    .kernel =
        [](const KernelCall& c) {
            const auto run = with_storage_type(c.dtype(0), []<class T>() { return &pad<T>; });
            return simple_kernel(c, [run, mode = mode_of(c)](const Arrays& a) { run(a, mode); });
        },
});

Axes cropped_axes(const Call& c) {
    const Axes& axes = c.attributes.integers("axes");
    return axes.empty() ? axis_range(0, c.rank(0)) : distinct_axes(axes, c.rank(0));
}

Type infer_centred(const Call& c) {
    expect_rank(c, 1, 1);
    const Axes axes = cropped_axes(c);
    const Dims sizes = c.sizes(1);
    if (sizes.size() != axes.size()) fail<ModelError>("it has {} sizes for {} axes", sizes.size(), axes.size());
    Type result = same_as_input(c);
    for (size_t i = 0; i < axes.size(); ++i) result.dims[axes[i]] = sizes[i];
    return result;
}

/// An odd element is at the end, whether it is added or taken away.
Expr crop_or_pad(const Call& c) {
    const Expr x = c.in(0);
    const Axes axes = cropped_axes(c);
    Exprs pads(2 * x.rank(), 0);
    for (size_t i = 0; i < axes.size(); ++i) {
        const Expr growth = cast(gather(c.in(1), i, 0), DType::Int64) - dim(x, axes[i]);
        pads[axes[i]] = max(growth, 0) / 2 - max(-growth, 0) / 2;
        pads[x.rank() + axes[i]] = growth - pads[axes[i]];
    }
    return apply("Pad", {x, size_vector(x, pads)});
}

const Register kCenterCropPad(Op{
    .name = "CenterCropPad",
    .since = 18,
    .inputs = {2},
    .keeps_half = true,
    .infer = infer_centred,
    .decompose = crop_or_pad,
});

}  // namespace

bool pads_with(const Call& pad, double value) {
    if (pad.attributes.has("_value")) return false;
    if (!pad.has(2)) return value == 0;
    return pad.is_constant(2) && to_doubles(pad.fixed(2)) == std::vector{value};
}

}  // namespace onnxweld
