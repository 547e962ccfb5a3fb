// Pieces that many operators' rules share.
#pragma once

#include "base/dtypes.h"
#include "graph/op_table/backward.h"
#include "ops/checks.h"

namespace onnxweld {

/// The first result has the type of the first input.
Type same_as_input(const Call& c);

/// Raises ModelError unless inputs `first` and later all have one dtype, and gives that.
DType common_dtype(const Call& c, size_t first = 0);

/// The extents that all the inputs broadcast to.
Dims broadcast_inputs(const Call& c);

/// Whether a reduction is along the last axis alone, which it keeps.
bool reduces_rows(const Call& c);

/// An `element` rule that applies one opcode to the inputs, in order.
decltype(Op::element) opcode_rule(Opcode opcode);

/// A `gradient` rule for an operator whose results do not change with a small change of its inputs.
inline Exprs no_gradient(const Backward& /*b*/) {
    return {};
}

/// A `by_row` rule: the first input is cut into rows, and the others are not.
inline bool first_input_by_row(const Call& c, size_t input) {
    return input == 0 && c.rank(0) > 0;
}

/// An index that may count from the end, made to count from the front. Raises InputError if it is out of range.
inline int64_t resolve_index(int64_t index, int64_t extent) {
    if (index < -extent || index >= extent) {
        fail<InputError>("index {} is out of range for an axis of size {}", index, extent);
    }
    return index < 0 ? index + extent : index;
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The type of input 0 with `count` more axes (or fewer, if negative) and no extent known. It serves an operator whose
/// axes, steps or scales are not known until the model runs, since a gradient needs only the rank.
inline Type with_axes_added(const Call& c, int64_t count) {
    const int64_t rank = static_cast<int64_t>(c.rank(0)) + count;
    if (rank < 0 || std::cmp_greater(rank, Shape::kMaxRank)) throw Undetermined();
    return {c.dtype(0), Dims(static_cast<size_t>(rank), Dim::unknown())};
}

}  // namespace onnxweld
