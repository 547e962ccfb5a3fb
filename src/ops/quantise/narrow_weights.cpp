#include "ops/quantise/narrow_weights.h"

#include <algorithm>
#include <ranges>

#include "cpu/gemm/narrow/matmul.h"
#include "ops/packed_weights.h"
#include "ops/rules.h"
#include "ops/simple_kernel.h"

namespace onnxweld {
namespace {

using namespace gemm::narrow;

constexpr size_t kFirstPart = 1;

Attribute as_attribute(const Source& source) {
    std::vector<int64_t> numbers{source.columns, source.depth,      source.stored_depth,
                                 source.bits,    source.block_size, source.zero_point};
    for (const auto& [dtype, offset, column_stride, depth_stride, packing] : source.planes) {
        numbers.insert(numbers.end(), {static_cast<int64_t>(dtype), offset, column_stride, depth_stride,
                                       static_cast<int64_t>(packing)});
    }
    numbers.insert(numbers.end(), source.order.begin(), source.order.end());
    numbers.insert(numbers.end(), source.block_order.begin(), source.block_order.end());
    return numbers;
}

Source source_of(const Call& c) {
    const std::vector<int64_t>& numbers = c.attributes.integers("source");
    auto number = numbers.begin();
    const auto next = [&] { return *number++; };
    Source source{next(), next(), next(), next(), next(), next()};
    for (Plane& plane : source.planes) {
        plane = {static_cast<DType>(next()), next(), next(), next(), static_cast<Plane::Packing>(next())};
    }
    source.codebook = c.attributes.reals("codebook");
    if (number != numbers.end()) {
        source.order.assign(number, number + source.depth);
        source.block_order.assign(number + source.depth, numbers.end());
    }
    return source;
}

Product product_of(const Call& c) {
    return static_cast<Product>(c.attributes.integer("product"));
}

/// The bytes of its constant that a part fills, if it fills a whole range of them.
std::optional<std::pair<size_t, size_t>> range_of_part(const Source& source, Part part) {
    const auto& [dtype, offset, column_stride, depth_stride, packing] = source.planes[part];
    const int64_t length = source.stored_length(part);
    const auto is_packed = [&](int64_t scale) { return std::ranges::binary_search(source.block_order, scale); };
    if (part == kScales && !source.order.empty() &&
        !std::ranges::all_of(std::views::iota(int64_t{0}, length), is_packed))
        return std::nullopt;
    // GGUF's blocks hold their scales too.
    if (packing == Plane::Packing::Gguf) return std::pair(0, source.columns * column_stride);
    if (!fills_range({dtype, {source.columns, length}, {column_stride, depth_stride}})) return std::nullopt;
    return std::pair(offset * size_of(dtype), (offset + source.columns * length) * size_of(dtype));
}

/// Packs the node's weights, once for all who ask. The values and the scales are then held in that form alone.
std::shared_ptr<const Matrix> packed(const KernelCall& c) {
    struct Owners {
        std::array<SharedConstant, kParts.size()> constants;  ///< One that was folded has no other owner.
        std::shared_ptr<const Matrix> matrix;
    };
    const auto owners = std::make_shared<Owners>();
    const Source source = source_of(c);
    std::string key =
        text("narrow {} {} {}", panel_width(), join(c.attributes.integers("source"), " "), join(source.codebook, " "));
    for (const Part part : kParts) {
        if (!c.has(kFirstPart + part)) continue;
        c.packed_inputs.push_back(kFirstPart + part);
        owners->constants[part] = c.constant_operand(kFirstPart + part)->buffer;
        key += text(" {}", owners->constants[part]->id());
    }
    const auto pack = [&] {
        std::array<Tensor, kParts.size()> originals;
        for (const Part part : kParts)
            originals[part] = owners->constants[part] ? owners->constants[part]->tensor() : Tensor();
        const auto& [values, scales, zero_points] = originals;
        return std::make_shared<const Matrix>(
            Context::current(), source, std::array<const void*, 3>{values.data(), scales.data(), zero_points.data()},
            panel_width());
    };
    const bool is_one_constant = owners->constants[kValues] == owners->constants[kScales];
    for (const Part part : {kValues, kScales}) {
        if (!owners->constants[part]) continue;
        const auto form = owners->constants[part]->packed(key, [&](const Tensor& /*original*/) {
            const std::shared_ptr<const Matrix> matrix = owners->matrix ? owners->matrix : pack();
            const auto range = range_of_part(source, part);
            if (!range) return Constant::Packed{matrix};
            return Constant::Packed{matrix, range->first, range->second, [=](const Tensor& original) {
                                        matrix->unpack(part, original.data());
                                        if (is_one_constant) matrix->unpack(kScales, original.data());
                                    }};
        });
        owners->matrix = std::static_pointer_cast<const Matrix>(form);
    }
    return {owners, owners->matrix.get()};
}

Kernel lower_gather(const KernelCall& c) {
    const std::shared_ptr<const Matrix> matrix = packed(c);
    const auto part =
        c.attributes.has("part") ? std::optional(static_cast<Part>(c.attributes.integer("part"))) : std::nullopt;
    const size_t row_bytes = bytes_of(c.output(0).dtype, Shape(c.attributes.integers("row")));
    return simple_kernel(c, [=](const Arrays& a) {
        a.context.parallel_for(a.in(0).shape.count(), 8 * static_cast<double>(matrix->depth()),
                               [&](int64_t first, int64_t last) {
                                   for (int64_t i = first; i < last; ++i) {
                                       const int64_t column = resolve_index(a.in(0).integer(i), matrix->columns());
                                       void* const row = a.out(0).data<std::byte>() + i * row_bytes;
                                       part ? matrix->unpack_column(*part, column, row)
                                            : matrix->widen_column(column, static_cast<float*>(row));
                                   }
                               });
    });
}

bool first_by_row(const Call& c, size_t input, size_t least_rank) {
    return input == 0 && c.rank(0) >= least_rank;
}

const Register kNarrow{
    Op{.name = "NarrowMatMul",
       .domain = kInternalDomain,
       .inputs = {2, 4},
       .keeps_half = true,
       .strided = true,
       .takes_epilogue = true,
       .infer =
           [](const Call& c) {
               Source source = source_of(c);
               if (product_of(c) == Product::Transposed) std::swap(source.depth, source.columns);
               return narrow_product_type(c, source.depth, source.columns);
           },
       .by_row = [](const Call& c, size_t input) { return first_by_row(c, input, 2); },
       .kernel =
           [](const KernelCall& c) { return matmul_kernel(c.input_count(), packed(c), product_of(c), c.epilogue); }},
    Op{.name = "NarrowGather",
       .domain = kInternalDomain,
       .inputs = {2, 4},
       .keeps_half = true,
       .infer =
           [](const Call& c) {
               expect_indices(c, 0);
               Dims dims = c.dims(0);
               for (const int64_t extent : c.attributes.integers("row")) dims.emplace_back(extent);
               return Type{dtype_from_code(c.attributes.integer("dtype")), dims};
           },
       .by_row = [](const Call& c, size_t input) { return first_by_row(c, input, 1); },
       .kernel = lower_gather},
};

void take_over(Node& node, std::string_view op_name, ValueId first, const NarrowWeights& weights) {
    const auto& [values, scales, zero_points] = weights.constants;
    become_internal(node, op_name, {first, values, scales, zero_points},
                    {{"source", as_attribute(weights.source)}, {"codebook", weights.source.codebook}});
}

}  // namespace

Type narrow_product_type(const Call& c, int64_t depth, int64_t columns) {
    expect_rank(c, 0, 1, Shape::kMaxRank);
    if (c.dtype(0) != DType::Float32) fail<ModelError>("input 0 must be float32, not {}", c.dtype(0));
    Dims dims = c.dims(0);
    require(dims.back() == depth, "shapes {} and {} cannot be multiplied", dims, Dims{depth, columns});
    dims.back() = columns;
    return {DType::Float32, dims};
}

void become_internal(Node& node, std::string_view op_name, std::vector<ValueId> inputs, Attributes attributes) {
    node.op = find_op(kInternalDomain, op_name);
    node.domain = kInternalDomain;
    node.op_type = op_name;
    node.inputs = std::move(inputs);
    node.attributes = std::move(attributes);
}

void NarrowWeights::take_over_matmul(Node& node, Product product) const {
    take_over(node, "NarrowMatMul", node.inputs[0], *this);
    node.attributes.set("product", static_cast<int64_t>(product));
}

void NarrowWeights::take_over_gather(Node& node, const Type& table, std::optional<Part> part) const {
    take_over(node, "NarrowGather", node.inputs[1], *this);
    node.attributes.set("row", constants_of({table.dims.begin() + 1, table.dims.end()}).value());
    node.attributes.set("dtype", static_cast<int64_t>(table.dtype));
    if (part) node.attributes.set("part", static_cast<int64_t>(*part));
}

}  // namespace onnxweld
