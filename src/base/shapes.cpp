#include "base/shapes.h"

#include "base/errors.h"

namespace onnxweld {

void Shape::refuse_rank() {
    fail<ModelError>("a tensor has more than {} axes", kMaxRank);
}

int64_t Shape::count(size_t first, size_t last) const {
    int64_t product = 1;
    for (size_t axis = first; axis < last; ++axis) {
        if (extents_[axis] < 0) fail<InputError>("shape {} has a negative extent", *this);
        product = checked_product(product, extents_[axis]);
    }
    return product;
}

std::string to_string(const Shape& shape) {
    return "[" + join(shape, ",") + "]";
}

int64_t checked_product(int64_t a, int64_t b) {
    int64_t product = 0;
    if (__builtin_mul_overflow(a, b, &product)) fail<InputError>("the size {} x {} is too large", a, b);
    return product;
}

int64_t checked_sum(int64_t a, int64_t b) {
    int64_t sum = 0;
    if (__builtin_add_overflow(a, b, &sum)) fail<InputError>("the size {} + {} is too large", a, b);
    return sum;
}

size_t bytes_of(DType dtype, const Shape& shape) {
    // Even an empty tensor must have strides that fit.
    auto bytes = static_cast<int64_t>(size_of(dtype));
    for (const int64_t extent : shape) bytes = checked_product(bytes, std::max<int64_t>(extent, 1));
    return shape.count() == 0 ? 0 : static_cast<size_t>(bytes);
}

void refuse_terabytes(DType dtype, const Shape& shape) {
    constexpr size_t kTerabyte = 1'000'000'000'000;
    const size_t bytes = bytes_of(dtype, shape);
    if (bytes < kTerabyte) return;
    fail<InputError>("{}{} is too large: it would take {} TB of memory", dtype, shape, bytes / kTerabyte);
}

Shape dense_strides(const Shape& shape) {
    Shape strides = shape;
    int64_t stride = 1;
    for (size_t axis = shape.size(); axis-- > 0;) {
        strides[axis] = stride;
        stride = checked_product(stride, shape[axis]);
    }
    return strides;
}

Shape zeros(size_t rank) {
    Shape index;
    for (size_t axis = 0; axis < rank; ++axis) index.push_back(0);
    return index;
}

}  // namespace onnxweld
