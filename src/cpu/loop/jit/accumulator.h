#pragma once

#include "cpu/loop/jit/lane_operations.h"

namespace onnxweld::jit {

/// Records a reduction in registers, with a variable for each unrolled copy, so that none waits for another. Each
/// method is for the part of a sweep that it names.
class Accumulator {
  public:
    /// Call it in Start, opened with as many copies as Whole has. Throws NotCovered for a rare reduction. With
    /// `keeps_lanes`, each lane of each copy is a reduction of its own.
    Accumulator(Recorder& recorder, Opcode combine, DType dtype, bool keeps_lanes);

    /// Accumulates `x`, in Whole and Tail. In Whole, a float sum of products uses FMA.
    void take(const Lanes& x);

    /// In Flush, adds a float sum to its float64 total and restarts it.
    void flush();

    /// In Finish, returns the result, in every lane unless those are kept apart.
    Lanes finish() const;

  private:
    Lanes combine(const Lanes& a, const Lanes& b) const { return apply(combine_, dtype_, a, b, b); }
    Lanes combine_parts() const;

    Opcode combine_;
    DType dtype_;
    bool keeps_lanes_;
    Lanes identity_;
    Lanes running_;
    Lanes flushed_;  ///< In float64, for sums of floats.
};

}  // namespace onnxweld::jit
