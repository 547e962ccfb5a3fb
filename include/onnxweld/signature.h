#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "onnxweld/dtype.h"

namespace onnxweld {

/// One axis as a model declares it: a fixed size, a name, or neither.
struct DeclaredDim {
    DeclaredDim() = default;
    DeclaredDim(int64_t fixed_size) : size(fixed_size) {}
    DeclaredDim(int fixed_size) : size(fixed_size) {}
    DeclaredDim(const char* dim_name) : name(dim_name) {}

    std::optional<int64_t> size;
    std::string name;
};

/// A type as a model declares it.
struct DeclaredType {
    enum class Kind : uint8_t { Unknown, Tensor, SequenceOf, MapOf, OptionalOf };

    Kind kind = Kind::Unknown;
    DType dtype = DType::Undefined;                 ///< Of a tensor's elements, or a map's keys.
    std::optional<std::vector<DeclaredDim>> shape;  ///< Of a tensor, if its rank is declared.
    std::vector<DeclaredType> contained;            ///< One entry: what a sequence, map or optional holds.
};

/// In ONNX's notation, such as "tensor(float)" or "seq(map(int64,tensor(float)))".
std::string onnx_name_of(const DeclaredType& type);

/// For messages, such as "float32[N,10]".
std::string to_string(const DeclaredType& type);

/// An input or output of a model.
struct Port {
    std::string name;
    DeclaredType type;
};

}  // namespace onnxweld
