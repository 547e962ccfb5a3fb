// What each instruction of a loop program is, in operations on vectors. All give the interpreter's results, bit for
// bit. They throw NotCovered for what they lack.
#pragma once

#include "cpu/loop/jit/recorder.h"

namespace onnxweld::jit {

/// The type of the lanes that hold a number of `dtype`. A bool has the width of whatever it came from.
/// A bfloat16 has none: it may only be cast to, from float32, and stored.
DType lane_type(DType dtype);

/// `dtype` is that of the arguments, or of Select's choices. Those that the opcode lacks are ignored.
Lanes apply(Opcode opcode, DType dtype, const Lanes& a, const Lanes& b, const Lanes& c);

/// The functions of math-inl.h.
Lanes apply_math(Opcode opcode, const Lanes& x);

Lanes cast(const Lanes& x, DType from, DType to);

/// Brings int32 lanes back into the range of `dtype`, as wrapping arithmetic would.
Lanes wrap(const Lanes& x, DType dtype);

/// A mask at the width of `type`.
Lanes mask_for(const Lanes& mask, DType type);

/// Elements of an operand, for each column of the open block: `element.stride` apart. Unless the operand is `padded`,
/// the recorder's limit holds.
struct Run {
    Element element;
    bool ignores_column = false;  ///< It starts at the operand's address, as do a group's rows and a strip's stash.
    bool padded = false;
};

Lanes load(Recorder& recorder, const Run& run);
void store(const Lanes& x, const Run& run);

/// `load_one` broadcasts an operand's first element, and `store_one` stores the first lane there.
Lanes load_one(Recorder& recorder, const Element& element);
void store_one(const Lanes& x, const Element& element);

}  // namespace onnxweld::jit
