#include "cpu/loop/jit/accumulator.h"

#include <limits>

#include "base/dtypes.h"

namespace onnxweld::jit {
namespace {

using enum VectorOp;

Lanes identity_of(Recorder& recorder, Opcode combine, DType dtype) {
    if (combine == Opcode::Mul || lane_type(dtype) != dtype) throw NotCovered();
    Lanes zero = recorder.constant(dtype, 0);
    if (combine == Opcode::Add) return zero;
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (is_float(dtype)) return zero.number(combine == Opcode::Min ? kInfinity : -kInfinity);
    const uint64_t least = uint64_t{1} << (8 * size_of(dtype) - 1);
    return zero.bits(combine == Opcode::Min ? least - 1 : least);
}

void assign(const Lanes& variable, const Lanes& value) {
    variable.recorder->map({.op = Assign, .type = variable.type}, {&variable, &value});
}

/// Argument `index` of each part of `x`.
Lanes argument_of(Lanes x, size_t index) {
    for (int& part : x.parts) part = (*x.recorder)[part].arguments[index];
    return x;
}

}  // namespace

Accumulator::Accumulator(Recorder& recorder, Opcode combine, DType dtype, bool keeps_lanes)
    : combine_(combine),
      dtype_(dtype),
      keeps_lanes_(keeps_lanes),
      identity_(identity_of(recorder, combine, dtype)),
      running_(recorder.variable(dtype)) {
    assign(running_, identity_);
    if (combine != Opcode::Add || !is_float(dtype)) return;
    flushed_ = recorder.variable(DType::Float64);
    if (!keeps_lanes) flushed_.parts.resize(running_.is_wide() ? 1 : 2);
    assign(flushed_, flushed_.number(0));
}

void Accumulator::take(const Lanes& x) {
    Recorder& recorder = *x.recorder;
    Lanes running = running_;
    running.parts.resize(static_cast<size_t>(recorder.part_count(dtype_)));
    const bool masks = recorder.is_limited() && !keeps_lanes_;
    if (flushed_.parts.empty() || masks || !recorder.is_here(x.part(0), Mul)) {
        return assign(running, combine(running, masks ? recorder.or_past_limit(x, identity_) : x));
    }
    const Lanes left = argument_of(x, 0);
    const Lanes right = argument_of(x, 1);
    assign(running, recorder.map({.op = MulAdd, .type = dtype_}, {&left, &right, &running}));
}

Lanes Accumulator::combine_parts() const {
    Lanes all = running_;
    while (!keeps_lanes_ && all.parts.size() > 1) {
        Lanes upper = all;
        upper.parts.erase(upper.parts.begin(), upper.parts.begin() + std::ssize(all.parts) / 2);
        all.parts.resize(upper.parts.size());
        all = combine(all, upper);
    }
    return all;
}

void Accumulator::flush() {
    if (flushed_.parts.empty()) return;
    assign(flushed_, record(Add, flushed_, cast(combine_parts(), dtype_, DType::Float64)));
    assign(running_, identity_);
}

Lanes Accumulator::finish() const {
    Recorder& recorder = *running_.recorder;
    const auto permuted = [&](const Lanes& x, auto source_of) {
        return record(Permute, {&recorder, dtype_, false, {recorder.table(dtype_, source_of)}}, x);
    };
    Lanes x = combine_parts();
    if (!flushed_.parts.empty()) x = record(Add, x, cast(flushed_, DType::Float64, dtype_));
    // The variables' registers are the next sweep's, so the result must be a value of its own.
    if (keeps_lanes_) return flushed_.parts.empty() ? combine(x, identity_) : x;
    for (int distance = recorder.lanes_in_vector(dtype_) / 2; distance > 0; distance /= 2) {
        x = combine(x, permuted(x, [distance](int lane) { return lane ^ distance; }));
    }
    // Of two zeros, each lane has kept whichever it met first.
    if (combine_ != Opcode::Add) x = permuted(x, [](int /*lane*/) { return 0; });
    x.uniform = true;
    return x;
}

}  // namespace onnxweld::jit
