#include "cpu/gemm/narrow/matrix.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "base/memory/slabs.h"
#include "loop_ir/element_operations.h"

namespace onnxweld::gemm::narrow {
namespace {

using Packing = Plane::Packing;

/// Where one column has some bits: in a unit of `bytes`, which is `offset` bytes on from the column's start.
struct Field {
    int64_t offset;
    int64_t bytes;
    int64_t shift = 0;
    int64_t bits = 8 * bytes;
    bool is_shared = false;  ///< Whether the rest of the unit belongs to other fields.

    uint32_t mask() const { return ~uint32_t{0} >> (32 - bits); }
};

int64_t element_bytes(const Plane& plane) {
    return static_cast<int64_t>(size_of(plane.dtype));
}

/// Element `index` along the depth of a plane, if it has so many bits.
Field field_in(const Plane& plane, int64_t index, int64_t bits) {
    const int64_t size = element_bytes(plane);
    const auto field = [&](int64_t offset, int64_t shift) {
        return Field{(plane.offset + offset) * size, size, shift, bits, plane.packing != Packing::None};
    };
    if (plane.packing == Packing::None) return field(index * plane.depth_stride, 0);
    if (plane.packing == Packing::Bytes) return field(index * bits / 8 * plane.depth_stride, index * bits % 8);
    if (plane.packing == Packing::BytesHighFirst)
        return field(index * bits / 8 * plane.depth_stride, 8 - bits - index * bits % 8);
    const int64_t block_bytes = kGgufBlock * bits / 8;
    return field(index / kGgufBlock * plane.depth_stride + index % block_bytes,
                 index % kGgufBlock / block_bytes * bits);
}

/// Some columns' fields, `stride` bytes apart.
template <class Byte>
struct Fields {
    Byte* first_column;
    int64_t stride;
    Field field;

    template <class Unit>
    uint32_t unit(int64_t column) const {
        Unit unit;
        std::memcpy(&unit, first_column + column * stride + field.offset, sizeof(unit));
        return unit;
    }
};

template <class Visit>
void with_unit(int64_t bytes, Visit visit) {
    bytes == 1 ? visit(uint8_t{}) : bytes == 2 ? visit(uint16_t{}) : visit(uint32_t{});
}

/// Copies a field of each column, with the bits of `flip` inverted.
void copy_fields(const Fields<std::byte> to, const Fields<const std::byte> from, int64_t columns, uint32_t flip = 0) {
    const uint32_t mask = from.field.mask();
    const uint32_t kept = to.field.is_shared ? ~(mask << to.field.shift) : 0;
    with_unit(to.field.bytes, [=]<class To>(To) {
        with_unit(from.field.bytes, [=]<class From>(From) {
            for (int64_t column = 0; column < columns; ++column) {
                const uint32_t bits = ((from.unit<From>(column) >> from.field.shift) & mask) ^ flip;
                const auto unit = static_cast<To>((to.unit<To>(column) & kept) | bits << to.field.shift);
                std::memcpy(to.first_column + column * to.stride + to.field.offset, &unit, sizeof(unit));
            }
        });
    });
}

/// Flipping the top bit of a signed value, and of its zero point, makes both unsigned and keeps their difference.
uint32_t flip_of(const Source& source) {
    const DType dtype = source.planes[kValues].dtype;
    return is_float(dtype) || is_unsigned(dtype) ? 0 : 1U << (source.bits - 1);
}

float number_at(DType dtype, const void* numbers, int64_t index) {
    if (dtype == DType::Float32) return static_cast<const float*>(numbers)[index];
    if (dtype == DType::UInt8) return static_cast<const uint8_t*>(numbers)[index];
    const uint16_t code = static_cast<const uint16_t*>(numbers)[index];
    return dtype == DType::Float16 ? element::from_float16(code) : element::from_bfloat16(code);
}

float float_at(const Plane& plane, const void* buffer, int64_t column, int64_t block) {
    return number_at(plane.dtype, buffer, plane.offset + column * plane.column_stride + block * plane.depth_stride);
}

/// Scales that were computed from a bfloat16 checkpoint often have no more bits than that, and are a fifth of the
/// bytes.
DType narrowest_scales(const Source& source, const void* buffer) {
    const Plane& scales = source.planes[kScales];
    if (scales.dtype != DType::Float32) return scales.dtype;
    for (int64_t column = 0; column < source.columns; ++column) {
        for (int64_t block = 0; block * source.block_size < source.stored_depth; ++block) {
            if (std::bit_cast<uint32_t>(float_at(scales, buffer, column, block)) % 0x10000 != 0) return DType::Float32;
        }
    }
    return DType::BFloat16;
}

Format format_for(const Source& source, const void* scales, int64_t width) {
    const auto& [values, _, zero_points] = source.planes;
    // One block for a whole column is cut into several, which repeat its scale.
    const int64_t whole =
        source.block_size < source.packed_depth() ? source.block_size : round_up<int64_t>(source.packed_depth(), 64);
    return {.width = width,
            .block_size = std::gcd(whole, kLargestBlock),
            .bits = source.bits,
            .floats = is_float(values.dtype) && source.codebook.empty() ? values.dtype : DType::Undefined,
            .scales = narrowest_scales(source, scales),
            .zero_points = !zero_points.exists()         ? DType::Undefined
                           : is_float(zero_points.dtype) ? DType::Float32
                                                         : DType::UInt8,
            .zero_point = source.zero_point + flip_of(source),
            .codebook = source.codebook.empty() ? nullptr : source.codebook.data()};
}

/// Calls `visit(in_source, in_panel)` for each field of a column's values, or its scales.
template <class Visit>
void for_each_field(const Source& source, const Format& format, Part part, Visit visit) {
    const Plane& plane = source.planes[part];
    const int64_t block_bytes = format.block_bytes();
    if (part == kScales) {
        const auto bytes = static_cast<int64_t>(size_of(format.scales));
        for (int64_t k = 0; k < source.packed_depth(); k += format.block_size) {
            Field scale = field_in(plane, source.stored_block(k), 8 * bytes);
            scale.shift = 8 * (scale.bytes - bytes);
            visit(scale, Field{k / format.block_size * block_bytes + format.scales_at(), bytes});
        }
        return;
    }
    // Values that are packed in order are already in words.
    const bool moves_words = plane.packing == Packing::Bytes && plane.depth_stride == 1 && source.order.empty();
    const int64_t cell_bits = format.cell_bits();
    const int64_t bits = moves_words ? cell_bits : source.bits;
    for (int64_t k = 0; k < source.packed_depth(); k += bits / source.bits) {
        const auto [cell, shift] = std::div(k % format.block_size * source.bits, cell_bits);
        const int64_t offset = k / format.block_size * block_bytes + cell * format.width * cell_bits / 8;
        visit(moves_words ? Field{plane.offset + k * source.bits / 8, cell_bits / 8}
                          : field_in(plane, source.stored_row(k), bits),
              Field{offset, cell_bits / 8, shift, bits, true});
    }
}

}  // namespace

/// Some columns of one panel.
struct Matrix::Columns {
    int64_t first;
    int64_t count;
};

Matrix::Matrix(const Context& context, const Source& source, std::array<const void*, kParts.size()> buffers,
               int64_t panel_width)
    : source_(source),
      format_(format_for(source_, buffers[kScales], panel_width)),
      blocks_(divide_up(source.packed_depth(), format_.block_size)),
      panels_(WeightSlabs::allocate(static_cast<size_t>(bytes()))) {
    const auto cycles = static_cast<double>(padded_depth() * panel_width);
    context.parallel_for(divide_up(columns(), panel_width), cycles, [&](int64_t first, int64_t last) {
        for (int64_t panel = first; panel < last; ++panel) pack_panel(buffers, panel * panel_width);
    });
}

void Matrix::pack_panel(std::array<const void*, kParts.size()> buffers, int64_t first) const {
    std::byte* const panel = at(0, first);
    std::memset(panel, 0, static_cast<size_t>(blocks_ * format_.block_bytes()));
    const int64_t count = std::min(format_.width, columns() - first);
    const auto copy = [&](Part part, const Field& in_source, const Field& in_panel) {
        const int64_t stride = source_.planes[part].column_stride * element_bytes(source_.planes[part]);
        copy_fields({panel, in_panel.bytes, in_panel},
                    {static_cast<const std::byte*>(buffers[part]) + first * stride, stride, in_source}, count,
                    part == kScales ? 0 : flip_of(source_));
    };
    for (const Part part : {kValues, kScales}) {
        if (source_.planes[part].exists()) for_each_field(source_, format_, part, std::bind_front(copy, part));
    }
    const Plane& zero_points = source_.planes[kZeroPoints];
    for (int64_t k = 0; zero_points.exists() && k < source_.packed_depth(); k += format_.block_size) {
        std::byte* const row = at(k, first) + format_.zero_points_at();
        const int64_t block = source_.stored_block(k);
        if (!is_float(zero_points.dtype))
            copy(kZeroPoints, field_in(zero_points, block, source_.bits), {row - panel, 1});
        for (int64_t column = 0; is_float(zero_points.dtype) && column < count; ++column) {
            reinterpret_cast<float*>(row)[column] = float_at(zero_points, buffers[kZeroPoints], first + column, block);
        }
    }
}

void Matrix::unpack_columns(Part part, Columns columns, void* buffer) const {
    const int64_t stride = source_.planes[part].column_stride * element_bytes(source_.planes[part]);
    for_each_field(source_, format_, part, [&](const Field& in_source, const Field& in_panel) {
        const std::byte* const first = at(0, columns.first) + columns.first % format_.width * in_panel.bytes;
        copy_fields({static_cast<std::byte*>(buffer), stride, in_source}, {first, in_panel.bytes, in_panel},
                    columns.count, part == kScales ? 0 : flip_of(source_));
    });
}

void Matrix::unpack(Part part, void* buffer) const {
    const int64_t stride = source_.planes[part].column_stride * element_bytes(source_.planes[part]);
    for (int64_t first = 0; first < columns(); first += format_.width) {
        unpack_columns(part, {first, std::min(format_.width, columns() - first)},
                       static_cast<std::byte*>(buffer) + first * stride);
    }
}

void Matrix::unpack_column(Part part, int64_t column, void* buffer) const {
    if (format_.floats == DType::Undefined) return unpack_columns(part, {column, 1}, buffer);
    // Blocks of floats have no scales between them, so a column has one stride.
    const int64_t size = format_.bits / 8;
    copy_fields({static_cast<std::byte*>(buffer), size, {0, size}},
                {at(0, column) + column % format_.width * size, format_.width * size, {0, size}}, depth());
}

void Matrix::widen_column(int64_t column, float* weights) const {
    const auto& [width, block_size, bits, floats, scales, zero_points, common_zero_point, codebook] = format_;
    const int64_t lane = column % width;
    for (int64_t first = 0; first < depth(); first += block_size) {
        const std::byte* const block = at(first, column);
        const int64_t count = std::min(block_size, depth() - first);
        if (floats != DType::Undefined) {
            for (int64_t k = 0; k < count; ++k) weights[first + k] = number_at(floats, block, k * width + lane);
            continue;
        }
        const float scale = number_at(scales, block + format_.scales_at(), lane);
        const float zero_point = zero_points == DType::Undefined
                                     ? static_cast<float>(common_zero_point)
                                     : number_at(zero_points, block + format_.zero_points_at(), lane);
        for (int64_t k = 0; k < count; ++k) {
            const uint32_t word = reinterpret_cast<const uint32_t*>(block)[k * bits / 32 * width + lane];
            const uint32_t value = word >> k * bits % 32 & ((1U << bits) - 1);
            weights[first + k] =
                (codebook != nullptr ? codebook[value] : static_cast<float>(value) - zero_point) * scale;
        }
    }
}

}  // namespace onnxweld::gemm::narrow
