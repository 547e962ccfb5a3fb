#include "onnxweld/signature.h"

#include "base/dtypes.h"

namespace onnxweld {

std::string onnx_name_of(const DeclaredType& type) {
    const std::string inner = type.contained.empty() ? "undefined" : onnx_name_of(type.contained.front());
    switch (type.kind) {
        case DeclaredType::Kind::Tensor: return text("tensor({})", onnx_name_of(type.dtype));
        case DeclaredType::Kind::SequenceOf: return text("seq({})", inner);
        case DeclaredType::Kind::MapOf: return text("map({},{})", onnx_name_of(type.dtype), inner);
        case DeclaredType::Kind::OptionalOf: return text("optional({})", inner);
        default: return "undefined";
    }
}

std::string to_string(const DeclaredType& type) {
    if (type.kind != DeclaredType::Kind::Tensor) return onnx_name_of(type);
    if (!type.shape) return std::string(name_of(type.dtype));
    const auto show = [](const DeclaredDim& dim) {
        if (dim.size) return std::to_string(*dim.size);
        return dim.name.empty() ? "?" : dim.name;
    };
    return text("{}[{}]", type.dtype, join(*type.shape, ",", show));
}

}  // namespace onnxweld
