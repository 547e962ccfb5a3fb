#include "graph/known_types.h"

namespace onnxweld {

DeclaredType as_declared(const Type& type) {
    if (!type.is_tensor()) return {};
    DeclaredType declared{DeclaredType::Kind::Tensor, type.dtype, std::vector<DeclaredDim>()};
    for (const Dim dim : type.dims) {
        declared.shape->push_back(dim.is_constant() ? DeclaredDim(dim.settle()) : DeclaredDim());
    }
    return declared;
}

}  // namespace onnxweld
