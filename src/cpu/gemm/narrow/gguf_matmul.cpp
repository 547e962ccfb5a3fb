#include "cpu/gemm/narrow/gguf_matmul.h"

#include "cpu/gemm/gemm.h"
#include "cpu/gemm/narrow/operands.h"

namespace onnxweld::gemm::narrow {
namespace {

// For this many rows, dot products with the decoded columns cost less than turning those into a panel.
constexpr int64_t kRowsOfDotProducts = 8;

// So many columns of this depth are 16 KB, and stay in the first-level cache. The depth is whole blocks of any format.
constexpr int64_t kDotColumns = 8;
constexpr int64_t kDotDepth = 512;

/// A matrix whose *lines* are whole blocks. Each is a column of B, or else a row.
struct Layout {
    const BlockFormat& format;
    bool has_columns_as_lines;
    int64_t depth;
    int64_t columns;

    int64_t line_bytes() const { return (has_columns_as_lines ? depth : columns) / format.elements * format.bytes; }
};

class DecodedRight final : public RightOperand {
  public:
    DecodedRight(const MicroKernel& micro, const Layout& layout, const void* bytes, bool takes_dots)
        : micro_(micro),
          layout_(layout),
          bytes_(static_cast<const uint8_t*>(bytes)),
          takes_dots_(takes_dots),
          decoded_(bytes_of(DType::Float32, {takes_dots ? kDotColumns : micro.k_block, kDotDepth})),
          packed_(takes_dots ? 0 : bytes_of(DType::Float32, {micro.k_block, micro.panel_width})) {}

    Panel panel(int64_t /*matrix*/, Interval columns, int64_t k) override {
        const int64_t count = std::min(takes_dots_ ? kDotColumns : micro_.panel_width, columns.size());
        const int64_t depth = std::min(takes_dots_ ? kDotDepth : micro_.k_block, layout_.depth - k);
        const Interval across{columns.first, columns.first + count};
        const Interval down{k, k + depth};
        const auto [first, stride] = layout_.has_columns_as_lines ? decode(across, down) : decode(down, across);
        if (takes_dots_) return {first, stride, depth, count, true};
        const TileStrides strides = layout_.has_columns_as_lines ? TileStrides{1, stride} : TileStrides{stride, 1};
        micro_.pack(packed_.data(), {DType::Float32, first, depth, count, strides});
        return {packed_.data(), micro_.padded(count), depth, count};
    }

  private:
    /// Decodes the blocks that hold some elements of some lines. Returns where the first is, and the lines' stride.
    std::pair<const float*, int64_t> decode(Interval lines, Interval elements) {
        const auto& [name, block_elements, block_bytes, decode_blocks] = layout_.format;
        const int64_t first_block = elements.first / block_elements;
        const int64_t blocks = divide_up(elements.last, block_elements) - first_block;
        const int64_t stride = blocks * block_elements;
        const int64_t line_bytes = layout_.line_bytes();
        const uint8_t* from = bytes_ + lines.first * line_bytes + first_block * block_bytes;
        // A K block may be half of a block, and then the next one finds its values here.
        if (const std::array place{lines.first, lines.last, first_block, blocks};
            std::exchange(kept_, place) != place) {
            for (int64_t line = 0; line < lines.size(); ++line, from += line_bytes) {
                for (int64_t byte = 0; byte < blocks * block_bytes; byte += kAlignment) {
                    __builtin_prefetch(from + lines.size() * line_bytes + byte, 0, 2);
                }
                decode_blocks(from, blocks, decoded_.data<float>() + line * stride);
            }
        }
        return {decoded_.data<float>() + elements.first % block_elements, stride};
    }

    const MicroKernel& micro_;
    const Layout& layout_;
    const uint8_t* bytes_;
    bool takes_dots_;
    Scratch decoded_;
    Scratch packed_;
    std::array<int64_t, 4> kept_{};
};

class GgufMatmul {
  public:
    GgufMatmul(const Layout& layout, std::span<const Operand> results, SharedEpilogue epilogue)
        : layout_(layout),
          left_{DType::Float32, {}, {layout.depth, 1}},
          takes_dots_(layout.has_columns_as_lines &&
                      results.back().shape.count() <= kRowsOfDotProducts * layout.columns),
          gemm_(micro_, layout.depth, results_by_row(std::move(epilogue), results), {.may_use_registers = false}) {}

    LoopExecutor executor() const { return gemm_.executor(); }

    void operator()(const Context& context, Addresses operands) const {
        gemm_.share_blocks(context, [&](Interval blocks) {
            StridedLeft left(left_, operands[0]);
            DecodedRight right(micro_, layout_, operands[1], takes_dots_);
            gemm_.run(context, blocks, left, right, operands + 2);
        });
    }

  private:
    const MicroKernel& micro_ = float_micro_kernel(DType::Float32);
    Layout layout_;
    MatrixStack left_;
    bool takes_dots_;
    Gemm gemm_;
};

}  // namespace

Kernel gguf_matmul_kernel(const BlockFormat& format, bool has_blocks_along_depth, std::optional<LoopProgram> epilogue) {
    return [=, &format, program = share_epilogue(std::move(epilogue))](std::span<const Operand> operands) {
        const Shape& shape = operands.back().shape;
        if (shape.count() == 0) return Task();
        const Layout layout{format, has_blocks_along_depth, operands.front().shape.back(), shape.back()};
        const double per_sum = 2 * static_cast<double>(layout.depth) + (program ? program->program().flops() : 0);
        return task_of(GgufMatmul(layout, operands.subspan(2), program), static_cast<double>(shape.count()) * per_sum);
    };
}

}  // namespace onnxweld::gemm::narrow
