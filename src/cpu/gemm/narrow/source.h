// A narrow weight matrix as its file has it: floats, or integers of 2, 4 or 8 bits with a scale for each block
// of a column. A weight is `(value - zero point) * scale`, or else `codebook[value] * scale`.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "onnxweld/dtype.h"

namespace onnxweld::gemm::narrow {

/// The arrays of such a matrix.
enum Part : uint8_t { kValues, kScales, kZeroPoints };
constexpr std::array kParts{kValues, kScales, kZeroPoints};

/// Where the elements of one part lie in a buffer. Offsets and strides count elements of `dtype`.
struct Plane {
    enum class Packing : uint8_t {
        None,   ///< Each has an element to itself.
        Bytes,  ///< Several to a byte, along the depth, with the low bits first. The depth's stride is for whole bytes.
        BytesHighFirst,  ///< As bitsandbytes has them: the same, but with the high bits first.
        Gguf,            ///< In blocks of 32, a depth's stride apart. Two halves of a 4-bit block share their bytes.
    };

    DType dtype = DType::Undefined;  ///< Undefined if the matrix has no such part.
    int64_t offset = 0;
    int64_t column_stride = 0;
    int64_t depth_stride = 0;
    Packing packing = Packing::None;

    bool operator==(const Plane&) const = default;
    bool exists() const { return dtype != DType::Undefined; }
};

/// How some rows are multiplied by such a matrix.
enum class Product : uint8_t {
    Exact,
    MayQuantise,  ///< They may be rounded to int8, in blocks.
    Transposed,   ///< By its transpose.
};

constexpr int64_t kGgufBlock = 32;

/// Every block is a multiple of this, which is a word of 2-bit values.
constexpr int64_t kSmallestBlock = 16;

struct Source {
    int64_t columns;
    int64_t depth;
    int64_t stored_depth = depth;  ///< With the values that only fill the last block.
    int64_t bits;
    int64_t block_size = depth;  ///< A multiple of kSmallestBlock, or the whole depth.
    int64_t zero_point = 0;      ///< Of every block, unless there is a plane of them.
    std::array<Plane, kParts.size()> planes;

    /// If not empty, where each row of the matrix is among a column's stored values, and each block among its scales.
    /// Every stored value is named, perhaps more than once. The scale of an empty group is not.
    std::vector<int64_t> order;
    std::vector<int64_t> block_order;

    std::vector<float> codebook;  ///< If not empty, what each value of 4 bits stands for.

    bool operator==(const Source&) const = default;

    int64_t packed_depth() const { return order.empty() ? stored_depth : depth; }
    int64_t stored_row(int64_t k) const { return order.empty() ? k : order[k]; }
    int64_t stored_block(int64_t k) const { return order.empty() ? k / block_size : block_order[k / block_size]; }

    /// The elements of its plane that one column's values or scales take.
    int64_t stored_length(Part part) const {
        if (part == kScales) return (stored_depth + block_size - 1) / block_size;
        return planes[part].packing == Plane::Packing::None ? stored_depth : stored_depth * bits / 8;
    }
};

}  // namespace onnxweld::gemm::narrow
