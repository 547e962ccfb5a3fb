// Products of 8-bit matrices, through the float kernel. float32 adds integers exactly while no sum passes 2^24, so the
// depth is cut into slabs that are too short for that, and the slabs' products are added as int32.
#include <algorithm>

#include "base/shapes.h"
#include "base/tensors.h"
#include "ops/gradient_pieces.h"
#include "ops/quantise/codes.h"

namespace onnxweld {
namespace {

constexpr double kLargestExactFloat32 = 0x1p24;

// Each slab is a step of the plan. This many cover a depth of 16,000 or more; float64 takes what is deeper.
constexpr int64_t kMostSlabs = 64;

/// Where an operand's codes and zero point are among the node's inputs, and which of its axes is summed over.
struct Factor {
    size_t codes;
    size_t zero_point;
    int64_t depth_axis;
};

constexpr int64_t kLeftDepth = -1;
constexpr int64_t kRightDepth = -2;

/// The codes, with a vector made into a matrix of one row or column.
Expr matrix_of(const Call& c, const Factor& factor) {
    expect_rank(c, factor.codes, 1, Shape::kMaxRank);
    const Expr codes = c.in(factor.codes);
    return codes.rank() > 1 ? codes : unsqueeze(codes, {factor.depth_axis == kLeftDepth ? 0 : 1});
}

/// The product without the axes that `matrix_of` added.
Expr without_added_axes(const Call& c, const Factor& left, const Factor& right, Expr product) {
    Axes added;
    if (c.rank(left.codes) == 1) added.push_back(-2);
    if (c.rank(right.codes) == 1) added.push_back(-1);
    return squeeze(product, added);
}

Dim depth_of(const Call& c, const Factor& factor) {
    return type_of(matrix_of(c, factor)).dims.end()[factor.depth_axis];
}

/// A scale or zero point of a factor, in a shape that broadcasts to its matrix and is the same all along the depth.
Expr aligned(const Call& c, const Factor& factor, size_t parameter) {
    if (!c.has(parameter)) return {};
    const bool is_per_row = factor.depth_axis == kLeftDepth && c.rank(parameter) == 1;
    const Expr values = is_per_row ? unsqueeze(c.in(parameter), {1}) : c.in(parameter);
    Dims largest = type_of(matrix_of(c, factor)).dims;
    largest.end()[factor.depth_axis] = 1;
    expect_rank(c, parameter, 0, largest.size());
    const Dims dims = type_of(values).dims;
    for (int64_t axis = -std::ssize(dims); axis < 0; ++axis) {
        require(dims.end()[axis] == 1 || dims.end()[axis] == largest.end()[axis],
                "input {} of shape {} does not fit input {} of shape {}", parameter, c.dims(parameter), factor.codes,
                c.dims(factor.codes));
    }
    return values;
}

Expr centred_matrix(const Call& c, const Factor& factor, DType dtype) {
    expect_zero_point_dtype(c, factor.codes, factor.zero_point);
    return centred(matrix_of(c, factor), aligned(c, factor, factor.zero_point), dtype);
}

/// The furthest that a code can be from its zero point.
double reach_of(const Call& c, const Factor& factor) {
    const auto [least, most] = range_of(c.dtype(factor.codes));
    if (!c.has(factor.zero_point)) return std::max(-least, most);
    const Tensor* zero_points = c.constant(factor.zero_point);
    if (zero_points == nullptr) return most - least;
    double reach = 1;
    for (const double zero : to_doubles(*zero_points)) reach = std::max({reach, zero - least, most - zero});
    return reach;
}

/// The depth of each slab but the last, and how many there are. None, if the depth is open or needs too many.
std::pair<int64_t, int64_t> slabs_of(const Call& c, const Factor& left, const Factor& right) {
    const Dim depth = depth_of(c, right).is_constant() ? depth_of(c, right) : depth_of(c, left);
    const auto deepest = static_cast<int64_t>(kLargestExactFloat32 / (reach_of(c, left) * reach_of(c, right)));
    if (!depth.is_constant() || depth.settle() > deepest * kMostSlabs) return {0, 0};
    const int64_t count = std::max<int64_t>(divide_up(depth.settle(), deepest), 1);
    return {divide_up(depth.settle(), count), count};
}

bool is_8_bit_integer(DType dtype) {
    return dtype == DType::Int8 || dtype == DType::UInt8;
}

/// The int32 product of the centred matrices, which wraps if it overflows.
Expr integer_product(const Call& c, const Factor& left, const Factor& right) {
    for (const Factor& factor : {left, right}) {
        const DType dtype = c.dtype(factor.codes);
        if (!is_8_bit_integer(dtype)) fail<ModelError>("input {} must be int8 or uint8, not {}", factor.codes, dtype);
        expect_zero_point_dtype(c, factor.codes, factor.zero_point);
    }
    require(depth_of(c, left) == depth_of(c, right), "shapes {} and {} cannot be multiplied", c.dims(left.codes),
            c.dims(right.codes));
    const auto [depth, count] = slabs_of(c, left, right);
    const DType dtype = count > 0 ? DType::Float32 : DType::Float64;
    const Expr a = centred_matrix(c, left, dtype);
    const Expr b = centred_matrix(c, right, dtype);
    if (count == 0) return cast(cast(matmul(a, b), DType::Int64), DType::Int32);
    if (count == 1) return cast(matmul(a, b), DType::Int32);

    Expr sum;
    for (int64_t slab = 0; slab < count; ++slab) {
        const Expr start = slab * depth;
        const Expr end = (slab + 1) * depth;
        const Expr part =
            cast(matmul(slice(a, kLeftDepth, start, end), slice(b, kRightDepth, start, end)), DType::Int32);
        sum = slab == 0 ? part : sum + part;
    }
    return sum;
}

const Register kMatMulInteger(Op{
    .name = "MatMulInteger",
    .since = 10,
    .inputs = {2, 4},
    .decompose =
        [](const Call& c) {
            constexpr Factor kLeft{0, 2, kLeftDepth};
            constexpr Factor kRight{1, 3, kRightDepth};
            return without_added_axes(c, kLeft, kRight, integer_product(c, kLeft, kRight));
        },
    .gradient = refuse_gradient,
});

Expr single_value(const Call& c, size_t input) {
    require(product(c.dims(input)) == 1, "input {} must have one element, not shape {}", input, c.dims(input));
    return reshape(c.in(input), {});
}

Expr requantised_product(const Call& c) {
    constexpr Factor kLeft{0, 2, kLeftDepth};
    constexpr Factor kRight{3, 5, kRightDepth};
    constexpr size_t kLeftScale = 1;
    constexpr size_t kRightScale = 4;
    constexpr size_t kResultScale = 6;
    constexpr size_t kResultZeroPoint = 7;
    for (const size_t input : {kLeftScale, kRightScale, kResultScale}) expect_float(c, input);
    for (const size_t input : {kLeft.codes, kRight.codes, kResultZeroPoint}) expect_code_dtype(c.dtype(input));

    const Expr sums = is_integer(c.dtype(kLeft.codes)) && is_integer(c.dtype(kRight.codes))
                          ? cast(integer_product(c, kLeft, kRight), DType::Float32)
                          : matmul(centred_matrix(c, kLeft, DType::Float32), centred_matrix(c, kRight, DType::Float32));
    const Expr scale = aligned(c, kLeft, kLeftScale) * aligned(c, kRight, kRightScale) / single_value(c, kResultScale);
    const Expr codes = nearest_codes(sums * scale, single_value(c, kResultZeroPoint), c.dtype(kResultZeroPoint));
    return without_added_axes(c, kLeft, kRight, codes);
}

const Register kQLinearMatMul(Op{
    .name = "QLinearMatMul",
    .since = 10,
    .inputs = {8},
    .decompose = requantised_product,
    .gradient = refuse_gradient,
});

}  // namespace
}  // namespace onnxweld
