#pragma once

#include "ops/rules.h"

namespace onnxweld {

/// An element-wise operator of two inputs of one dtype, with the older opsets' way of broadcasting handled. Its result
/// has that dtype too, unless `result` names another.
Op binary(std::string_view name, int64_t since, decltype(Op::element) element, DType result = DType::Undefined);

/// The extents of such an operator's result.
Dims broadcast_pair(const Call& c);

inline Op binary(std::string_view name, int64_t since, Opcode opcode, DType result = DType::Undefined) {
    return binary(name, since, opcode_rule(opcode), result);
}

}  // namespace onnxweld
