// The workloads of the `kernels` suite, each written by hand as one SIMD loop.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace onnxweld {

/// The width of every matrix in the workloads.
constexpr size_t kColumns = 10;

/// The elements of a model's inputs and outputs, in the model's order.
struct Buffers {
    size_t rows = 0;
    std::vector<const void*> inputs;
    std::vector<float*> outputs;

    size_t count() const { return rows * kColumns; }
    const float* floats(size_t input) const { return static_cast<const float*>(inputs[input]); }
};

struct HandFused {
    std::string workload;
    void (*run)(const Buffers&);
};

/// The loops for the SIMD target that the engine uses.
std::vector<HandFused> hand_fused_loops();

}  // namespace onnxweld
