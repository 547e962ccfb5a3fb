// DequantizePacked, and the internal operators that read its input in place of its result.
#include "ops/quantise/dequantise_packed.h"

#include "base/context.h"
#include "cpu/gemm/narrow/gguf_matmul.h"
#include "cpu/quant/gguf_blocks.h"
#include "ops/quantise/narrow_weights.h"
#include "ops/rules.h"
#include "ops/simple_kernel.h"

namespace onnxweld {
namespace {

constexpr double kCyclesPerElement = 0.5;

const BlockFormat& format_of(const Call& c) {
    return block_format(c.attributes.string("format"));
}

DType result_dtype(const Call& c) {
    const DType dtype = dtype_from_code(c.attributes.integer("output_dtype", static_cast<int64_t>(DType::Float32)));
    if (!is_float(dtype) || bits_of(dtype) < 16) {
        fail<ModelError>("output_dtype must be a float of 16 bits or more, not {}", dtype);
    }
    return dtype;
}

Dims decoded_dims(const Call& c, size_t input) {
    if (c.dtype(input) != DType::UInt8) fail<ModelError>("the input must be uint8, not {}", c.dtype(input));
    expect_rank(c, input, 1);
    const BlockFormat& format = format_of(c);
    const std::vector<int64_t>& shape = c.attributes.integers("shape");
    Dims dims(shape.begin(), shape.end());
    if (shape.empty() || std::ranges::min(shape) < 0 || shape.back() % format.elements != 0) {
        fail<ModelError>("shape {} is not made of rows of whole blocks of {}", dims, format.elements);
    }
    const Dim bytes = product(dims) / format.elements * format.bytes;
    require(c.dims(input)[0] == bytes, "shape {} takes {} bytes in {}, not {}", dims, bytes, format.name,
            c.dims(input)[0]);
    return dims;
}

Exprs through_float32(const Call& c) {
    if (result_dtype(c) == DType::Float32) return {};
    Attributes attributes = c.attributes;
    attributes.erase("output_dtype");
    return {cast(apply("DequantizePacked", {c.in(0)}, std::move(attributes)), result_dtype(c))};
}

void decode_blocks(const Context& context, const BlockFormat& format, const Array& bytes, float* values) {
    const double cycles = kCyclesPerElement * static_cast<double>(format.elements);
    context.parallel_for(bytes.shape.count() / format.bytes, cycles, [&](int64_t first, int64_t last) {
        format.decode(bytes.data<uint8_t>() + first * format.bytes, last - first, values + first * format.elements);
    });
}

/// Checks the blocks, which are input 1, and returns the rows and columns of the matrix that they hold.
std::pair<int64_t, int64_t> checked_matrix(const Call& c) {
    const Dims dims = decoded_dims(c, 1);
    if (dims.size() != 2) fail<ModelError>("shape {} is not that of a matrix", dims);
    return {dims[0].settle(), dims[1].settle()};
}

Type infer_packed_product(const Call& c) {
    auto [depth, columns] = checked_matrix(c);
    if (c.attributes.flag("transposed")) std::swap(depth, columns);
    return narrow_product_type(c, depth, columns);
}

Kernel lower_packed_gather(const KernelCall& c) {
    const auto [rows, length] = checked_matrix(c);
    return simple_kernel(c, [rows, length, &format = format_of(c)](const Arrays& a) {
        const int64_t blocks = length / format.elements;
        const double cycles = kCyclesPerElement * static_cast<double>(length);
        a.context.parallel_for(a.in(0).shape.count(), cycles, [&](int64_t first, int64_t last) {
            for (int64_t i = first; i < last; ++i) {
                const int64_t row = resolve_index(a.in(0).integer(i), rows);
                format.decode(a.in(1).data<uint8_t>() + row * blocks * format.bytes, blocks,
                              a.out(0).data<float>() + i * length);
            }
        });
    });
}

const Register kDequantizePacked{
    Op{.name = "DequantizePacked",
       .since = 29,
       .infer = [](const Call& c) { return Type{result_dtype(c), decoded_dims(c, 0)}; },
       .decompose = through_float32,
       .kernel =
           [](const KernelCall& c) {
               return simple_kernel(c, [format = format_of(c)](const Arrays& a) {
                   decode_blocks(a.context, format, a.in(0), a.out(0).data<float>());
               });
           }},
    Op{.name = "GgufMatMul",
       .domain = kInternalDomain,
       .inputs = {2},
       .takes_epilogue = true,
       .infer = infer_packed_product,
       .by_row = [](const Call& c, size_t input) { return input == 0 && c.rank(0) >= 2; },
       .kernel =
           [](const KernelCall& c) {
               return gemm::narrow::gguf_matmul_kernel(format_of(c), c.attributes.flag("transposed"), c.epilogue);
           }},
    Op{.name = "GgufGather",
       .domain = kInternalDomain,
       .inputs = {2},
       .infer =
           [](const Call& c) {
               expect_indices(c, 0);
               Dims dims = c.dims(0);
               dims.emplace_back(checked_matrix(c).second);
               return Type{DType::Float32, dims};
           },
       .by_row = [](const Call& c, size_t input) { return input == 0 && c.rank(0) >= 1; },
       .kernel = lower_packed_gather},
};

}  // namespace

void GgufWeights::take_over_matmul(Node& node) const {
    become_internal(node, "GgufMatMul", {node.inputs[0], dequantiser->inputs[0]}, dequantiser->attributes);
    node.attributes.set("transposed", is_transposed);
}

void GgufWeights::take_over_gather(Node& node) const {
    become_internal(node, "GgufGather", {node.inputs[1], dequantiser->inputs[0]}, dequantiser->attributes);
}

}  // namespace onnxweld
