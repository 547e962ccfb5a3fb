#include "ops/simple_kernel.h"

namespace onnxweld {

Kernel simple_kernel(const Call& c, std::function<void(const Arrays&)> body) {
    const auto shared = std::make_shared<const std::function<void(const Arrays&)>>(std::move(body));
    return [shared, input_count = c.node().inputs.size()](std::span<const Operand> operands) {
        return Task{[shared, input_count, kept = std::vector(operands.begin(), operands.end())](Addresses addresses) {
            (*shared)(Arrays(kept, addresses, input_count));
        }};
    };
}

void expect_indices(const Call& c, size_t input) {
    if (c.dtype(input) != DType::Int64 && c.dtype(input) != DType::Int32) {
        fail<ModelError>("input {} must be int32 or int64, not {}", input, c.dtype(input));
    }
}

}  // namespace onnxweld
