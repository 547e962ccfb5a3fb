#include "ops/tensor/cache.h"

#include <algorithm>

#include "base/memory/undo_log.h"
#include "base/tensors.h"
#include "ops/rules.h"
#include "ops/simple_kernel.h"

namespace onnxweld {
namespace {

// A rough rate of copying, only to tell whether it is worth sharing among threads.
constexpr double kBytesPerCycle = 16;

Type infer_written(const Call& c) {
    const size_t axis = c.axis(0);
    const Dims& rows = c.dims(kCacheRows);
    if (c.dtype(kCacheRows) != c.dtype(kCacheBuffer)) {
        fail<ModelError>("the new rows must be {} like the cache, not {}", c.dtype(kCacheBuffer), c.dtype(kCacheRows));
    }
    expect_rank(c, kCacheBuffer, rows.size());
    Dims dims = c.dims(kCacheBuffer);
    for (size_t other = 0; other < dims.size(); ++other) {
        if (other == axis) continue;
        require(dims[other] == rows[other], "rows {} do not suit a cache {}", rows, c.dims(kCacheBuffer));
        if (dims[other].is_unknown()) dims[other] = rows[other];
    }
    if (c.rank(kCacheStarts) > 0) expect_shape(c, kCacheStarts, {rows[0]});
    // A call of its own keeps an unknown length from deferring the node, which can be expanded without it.
    const Call apart(c.builder(), c.node());
    if (c.has(kCacheNeeded)) {
        const Dim needed = one_size(apart, kCacheNeeded, "the length");
        dims[axis] = max(dims[axis], c.has(kCacheHeld) ? ceil_div(needed, kGrowthRows) * kGrowthRows : needed);
    }
    return {c.dtype(kCacheBuffer), dims};
}

/// A node's indices as standard operators, in shapes that broadcast to its result.
class CachePlaces {
  public:
    explicit CachePlaces(const Call& c) : c_(c), axis_(static_cast<int64_t>(c.axis(0))) {
        starts_ = cast(c.in(kCacheStarts), DType::Int64);
        if (starts_.rank() > 0) starts_ = unsqueeze(starts_, axis_range(1, c.rank(kCacheRows)));
    }

    int64_t axis() const { return axis_; }
    Expr capacity() const { return dim(c_.in(kCacheBuffer), axis_); }

    /// For each element of the new rows, its index along the axis.
    Expr of_rows() const { return expand(starts_ + along_axis(count()), dims(c_.in(kCacheRows))); }

    /// Which of the buffer's rows reach the result.
    Expr are_kept() const {
        const Expr rows = along_axis(capacity());
        const Expr end = c_.has(kCacheNeeded) ? max(starts_ + count(), c_.in(kCacheNeeded)) : starts_ + count();
        const Expr untouched = rows < starts_ || rows >= end;
        return c_.has(kCacheHeld) ? untouched && rows < c_.in(kCacheHeld) : untouched;
    }

  private:
    Expr count() const { return dim(c_.in(kCacheRows), axis_); }

    Expr along_axis(Expr extent) const {
        const Axes inner = axis_range(1, c_.rank(kCacheRows) - static_cast<size_t>(axis_));
        return inner.empty() ? iota(extent) : unsqueeze(iota(extent), inner);
    }

    const Call& c_;
    int64_t axis_;
    Expr starts_;
};

Expr as_scatter(const Call& c) {
    const CachePlaces places(c);
    Expr buffer = c.in(kCacheBuffer);
    if (c.has(kCacheNeeded)) {
        const Expr zero = scalar(buffer, buffer.dtype(), 0);
        Exprs growth = dims(buffer);
        growth[c.axis(0)] = max(c.in(kCacheNeeded) - places.capacity(), 0);
        buffer = concat({where(places.are_kept(), buffer, zero), expand(zero, growth)}, places.axis());
    }
    return apply("ScatterElements", {buffer, places.of_rows(), c.in(kCacheRows)}, {{"axis", places.axis()}});
}

Exprs written_gradient(const Backward& b) {
    const CachePlaces places(b);
    return {where(places.are_kept(), slice(b.grad(), places.axis(), 0, places.capacity()), 0),
            apply("GatherElements", {b.grad(), places.of_rows()}, {{"axis", places.axis()}})};
}

/// Copies a strided array, from one of its axes on, to dense memory. Returns the end of what it wrote.
std::byte* copy_densely(std::byte* to, const std::byte* from, const Operand& array, size_t axis, size_t dense_from) {
    const auto size = static_cast<int64_t>(size_of(array.dtype));
    if (axis >= dense_from) {
        const int64_t count = array.shape.count(axis, array.shape.size());
        copy_elements(array.dtype, to, from, count);
        return to + count * size;
    }
    for (int64_t i = 0; i < array.shape[axis]; ++i) {
        to = copy_densely(to, from + i * array.strides[axis] * size, array, axis + 1, dense_from);
    }
    return to;
}

/// The first of the last axes that lie in memory as a dense array does.
size_t first_dense_axis(const Operand& array) {
    size_t axis = array.shape.size();
    for (int64_t stride = 1; axis > 0; stride *= array.shape[--axis]) {
        if (array.shape[axis - 1] != 1 && array.strides[axis - 1] != stride) break;
    }
    return axis;
}

/// The kernel. A *lane* is all the rows at one index of the earlier axes, such as one head of one sequence.
class RowWriter {
  public:
    RowWriter(std::span<const Operand> operands, size_t axis)
        : operands_(operands.begin(), operands.end()),
          axis_(axis),
          lanes_(std::span(result().shape).first(axis)),
          size_(static_cast<int64_t>(size_of(result().dtype))),
          row_bytes_(result().shape.count(axis + 1, result().shape.size()) * size_) {}

    void operator()(const Context& context, Addresses addresses) const {
        if (result().shape.count() == 0 && operands_[kCacheRows].shape.count() == 0) return;
        const Arrays a(context, operands_, addresses, operands_.size() - 1);
        check_starts(a);
        const bool in_place = a.out(0).address == a.in(kCacheBuffer).address;
        UndoLog* const log = in_place ? UndoLog::of(a.out(0).address) : nullptr;
        const auto write_lanes = [&](int64_t first, int64_t end) {
            for (int64_t lane = first; lane < end; ++lane) write_lane(a, lane, in_place, log);
        };
        if (log != nullptr) return write_lanes(0, lanes_.count());
        const int64_t moved = (in_place ? operands_[kCacheRows] : result()).shape[axis_];
        context.parallel_for(lanes_.count(), static_cast<double>(moved * row_bytes_) / kBytesPerCycle, write_lanes);
    }

  private:
    const Operand& result() const { return operands_.back(); }

    int64_t start_of(const Arrays& a, int64_t item) const {
        const Shape& strides = operands_[kCacheStarts].strides;
        return a.in(kCacheStarts).integer(strides.empty() ? 0 : item * strides[0]);
    }

    /// All are checked first, so that a bad one leaves a bound buffer as it was.
    void check_starts(const Arrays& a) const {
        const int64_t count = operands_[kCacheRows].shape[axis_];
        const int64_t capacity = result().shape[axis_];
        for (int64_t item = 0; item < operands_[kCacheStarts].shape.count(); ++item) {
            if (const int64_t start = start_of(a, item); start < 0 || start > capacity - count) {
                fail<InputError>("{} steps from index {} do not fit in a cache of {}", count, start, capacity);
            }
        }
    }

    void write_lane(const Arrays& a, int64_t lane, bool in_place, UndoLog* log) const {
        const Shape index = index_at(lane, lanes_);
        std::byte* const rows = a.out(0).data<std::byte>() + lane * result().shape[axis_] * row_bytes_;
        const auto between = [&](int64_t first, int64_t end) {
            return std::span(rows + first * row_bytes_, static_cast<size_t>(std::max(end - first, {}) * row_bytes_));
        };
        const auto copy = [&](CacheInput input, int64_t count, int64_t first) {
            Operand from = operands_[input];
            from.shape[axis_] = count;
            const std::byte* const source = a.in(input).data<std::byte>() + offset_of(index, from.strides) * size_;
            if (count > 0) copy_densely(rows + first * row_bytes_, source, from, axis_, first_dense_axis(from));
        };
        const int64_t start = start_of(a, index.empty() ? 0 : index[0]);
        const int64_t end = start + operands_[kCacheRows].shape[axis_];
        const int64_t needed = a.has(kCacheNeeded) ? a.in(kCacheNeeded).integer(0) : 0;
        const int64_t held = a.has(kCacheHeld) ? a.in(kCacheHeld).integer(0) : a.in(kCacheBuffer).shape[axis_];

        if (log != nullptr) log->save(between(start, std::min(std::max(end, needed), held)));
        if (!in_place) copy(kCacheBuffer, held, 0);
        std::ranges::fill(between(held, start), std::byte{0});
        copy(kCacheRows, end - start, start);
        std::ranges::fill(between(end, needed), std::byte{0});
    }

    std::vector<Operand> operands_;
    size_t axis_;
    Shape lanes_;
    int64_t size_;  ///< Of an element.
    int64_t row_bytes_;
};

const Register kCacheOperators{
    Op{.name = "WriteRows",
       .domain = kInternalDomain,
       .inputs = {3, 5},
       .keeps_half = true,
       .strided = true,
       .updates_input = true,
       .infer = infer_written,
       .expand = as_scatter,
       .gradient = written_gradient,
       .kernel = [](const KernelCall& c) -> Kernel {
           return [axis = c.axis(0)](std::span<const Operand> operands) { return Task{RowWriter(operands, axis)}; };
       }},

    // Only a stream's graph has these two, and that is never exported.
    Op{.name = "FirstRows",
       .domain = kInternalDomain,
       .inputs = {2},
       .view =
           [](const Call& c, View view) {
               view.dims[c.axis(0)] = one_size(c, 1, "the length");
               return view;
           }},
    Op{.name = "WithSpareRows", .domain = kInternalDomain, .view = [](const Call&, View view) { return view; }},
};

Expr apply_along(std::string_view name, const Exprs& inputs, size_t axis) {
    return apply(text("{}:{}", kInternalDomain, name), inputs, {{"axis", axis}});
}

}  // namespace

Expr write_rows(const Exprs& inputs, size_t axis) {
    return apply_along("WriteRows", inputs, axis);
}

Expr first_rows(Expr buffer, Expr count, size_t axis) {
    return apply_along("FirstRows", {buffer, count}, axis);
}

Expr with_spare_rows(Expr cache, size_t axis) {
    return apply_along("WithSpareRows", {cache}, axis);
}

}  // namespace onnxweld
