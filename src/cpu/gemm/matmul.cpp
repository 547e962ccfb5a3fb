#include "cpu/gemm/matmul.h"

#include <algorithm>

#include "base/cpu.h"
#include "cpu/gemm/bfloat16.h"
#include "cpu/gemm/gemm.h"
#include "cpu/gemm/int8/zero_points.h"

namespace onnxweld::gemm {
namespace {

using Packing = StridedRight::Packing;

// A transposed A of few rows, as in a weight's gradient, is read again for each group of them. With K blocks this
// short, it stays in the first-level cache too.
constexpr int64_t kKBlockBesideLeft = 64;
constexpr int64_t kFewRows = 96;

// Lines that are this many elements apart or more compete for a few sets of the cache.
constexpr int64_t kStrideWorthCopying = 256;

// With no more rows than this, a panel is read only once, so packing it would be a waste.
constexpr int64_t kRowsNotWorthPacking = 8;

// For this many rows, transposing a B that comes from memory costs more than dot products with its columns do.
constexpr int64_t kRowsOfDotProducts = 8;
constexpr int64_t kUncachedElements = 1 << 20;

// Dot products take eight columns at once, and prefetch those after the next eight.
constexpr int64_t kDotColumnsAhead = 16;

// A float32 panel of this depth is 256 KB, and stays in the second-level cache.
constexpr int64_t kDeepestKeptPanel = 1024;

// GEMV takes several K blocks at once, and this many still let a cancelled call stop soon.
constexpr int64_t kGemvKBlocks = 6 * 64;

// With this many rows, a B that is not constant is packed whole at each call, so that A passes through the cache once
// and not once for each panel. The copy of B is held to a size that does not show in a training step's memory.
constexpr int64_t kRowsWorthPackingWhole = 288;
constexpr int64_t kMostBytesPackedWhole = 32 << 20;

constexpr size_t kLeft = 0;
constexpr size_t kRight = 1;

/// The operands as stacks of matrices. The inputs at even places go with A's rows, and the others with B's columns.
struct Stacks {
    Stacks(std::span<const Operand> operands, size_t input_count, SharedEpilogue epilogue)
        : depth(operands[kLeft].shape.back()), results(std::move(epilogue), operands.subspan(input_count), 0, 0) {
        const Shape& shape = operands.back().shape;
        std::vector<Operand> aligned(operands.begin(), operands.end());
        for (size_t i = 0; i < input_count; ++i) {
            aligned[i] = broadcast_operand(operands[i], shape);
            inputs.push_back({aligned[i].dtype, {}, {0, aligned[i].strides.back()}});
            if (i % 2 == kRight) std::swap(inputs[i].strides.row, aligned[i].strides[shape.size() - 2]);
        }
        if (depth == 1) inputs[kLeft].strides.column = 1;
        results.columns.front().extent = shape.back();
        for (size_t i = input_count; i < operands.size(); ++i) {
            results.columns.front().strides[i - input_count] = operands[i].strides.back();
        }
        for (Operand& operand : aligned) operand.shape.back() = 1;
        results.batch = axes_of(aligned, 0);
        collapse(results.batch);
        results.rows = {take_rows(results.batch, operands.size())};
        for (size_t i = 0; i < input_count; ++i) {
            if (i % 2 == kLeft) inputs[i].strides.row = results.rows.front().strides[i];
            for (const LoopAxis& axis : results.batch) inputs[i].batch.push_back(axis.extent, axis.strides[i]);
        }
        for (auto* axes : {&results.batch, &results.rows}) {
            for (LoopAxis& axis : *axes) axis.strides.erase(axis.strides.begin(), axis.strides.begin() + input_count);
        }
    }

    /// Of the last axes along which B stays the same, the longest gives the rows.
    LoopAxis take_rows(std::vector<LoopAxis>& axes, size_t operand_count) {
        const auto keeps_right = [&](const LoopAxis& axis) {
            return axis.strides[kRight] == 0 && (inputs.size() <= kRight + 2 || axis.strides[kRight + 2] == 0);
        };
        const auto first = std::find_if_not(axes.rbegin(), axes.rend(), keeps_right);
        if (first == axes.rbegin()) return {1, false, std::vector<int64_t>(operand_count)};
        const auto longest = std::prev(std::ranges::max_element(axes.rbegin(), first, {}, &LoopAxis::extent).base());
        for (auto axis = first.base(); axis != axes.end(); ++axis) sharing *= axis == longest ? 1 : axis->extent;
        LoopAxis rows = std::move(*longest);
        axes.erase(longest);
        return rows;
    }

    int64_t rows() const { return results.rows.front().extent; }
    int64_t columns() const { return results.columns.front().extent; }

    int64_t depth;
    std::vector<MatrixStack> inputs;
    Results results;
    int64_t sharing = 1;  ///< How many matrices in a row have the same B.
};

class FloatMatmul {
  public:
    /// If `swapped`, the addresses of A and B come in the other order.
    FloatMatmul(const MicroKernel& micro, PackedWeights packed, const Stacks& stacks, bool swapped)
        : micro_(micro),
          packed_(std::move(packed)),
          swapped_(swapped),
          left_(stacks.inputs[kLeft]),
          right_(strided_options(stacks)),
          packed_options_{{0, stacks.depth}},
          packed_at_call_(layout_to_pack(stacks)),
          gemm_(micro, stacks.depth, stacks.results, traits(stacks)) {
        if (packed_) {
            packed_options_.narrow_columns = stacks.columns() - right_.first_narrow_column;
            const bool is_gemv = packed_->is_large() && &micro == &packed_->micro();
            packed_options_.streams =
                is_gemv && stacks.rows() <= kMostStreamingRows && stacks.sharing == 1 && packed_->is_streamed();
            if (is_gemv && stacks.rows() == 1 && !packed_options_.streams)
                packed_options_.k_blocks_at_once = kGemvKBlocks;
        }
        if (packed_at_call_) {
            copies_left_ = is_left_worth_copying();
            return;
        }
        // Of two operands that both need copying, the larger is copied only once.
        const Blocking& blocking = gemm_.blocking();
        if (stacks.depth > kDeepestKeptPanel || micro.takes_words()) return;
        copies_left_ = is_left_worth_copying() && stacks.rows() > stacks.columns() && blocking.column_blocks > 1;
        if (!packed_ && !copies_left_ && right_.first_narrow_column > 0 && stacks.sharing * blocking.row_blocks > 1) {
            right_.packing = Packing::WholePanel;
            gemm_.reuse_right(stacks.sharing);
        }
    }

    LoopExecutor executor() const { return gemm_.executor(); }

    void operator()(const Context& context, Addresses operands) const {
        const void* const b = operands[swapped_ ? kLeft : kRight];
        std::optional<PackedMatrix> own;
        const PackedMatrix* const packed =
            packed_at_call_ ? &own.emplace(context, micro_, b, *packed_at_call_) : packed_.get();
        gemm_.share_blocks(context, [&](Interval blocks) {
            StridedLeft left(left_, operands[swapped_ ? kRight : kLeft]);
            const auto run = [&](LeftOperand&& rows) {
                const auto by = [&](RightOperand&& right) { gemm_.run(context, blocks, rows, right, operands + 2); };
                packed != nullptr ? by(PackedRight(*packed, packed_options_)) : by(StridedRight(micro_, right_, b));
            };
            const int64_t rows = gemm_.blocking().rows;
            if (micro_.takes_words() && left_.strides.column != 1) {
                return run(GatheredLeft(left_.dtype, left, right_.depth, rows));
            }
            copies_left_ ? run(CopiedLeft(micro_, left, right_.depth, rows)) : run(std::move(left));
        });
    }

  private:
    bool is_left_worth_copying() const { return left_.strides.row == 1 && left_.strides.column >= kStrideWorthCopying; }

    StridedRight::Options strided_options(const Stacks& stacks) const {
        const MatrixStack& right = stacks.inputs[kRight];
        const int64_t rows = stacks.rows();
        const int64_t depth = stacks.depth;
        const bool rereads_left = left_.strides.row == 1 && rows > kRowsNotWorthPacking && rows <= kFewRows;
        // Short rows are nearly a packed panel already.
        const bool is_compact = std::abs(right.strides.row) <= 2 * micro_.panel_width;
        const bool is_in_place = right.strides.column == 1 && rows <= (is_compact ? kFewRows : kRowsNotWorthPacking);
        const bool is_large = depth * stacks.columns() >= kUncachedElements;
        const bool is_streamed = is_large && right.strides.row == 1 && right.strides.column == depth;
        int64_t narrow = 0;
        if (left_.strides.column == 1 && (packed_ ? packed_->narrow() != nullptr : right.strides.row == 1)) {
            // One row is best paired with each dense column where that lies. So are a few, if those come from memory.
            const bool has_few_long_rows =
                !packed_ && depth >= micro_.panel_width && (rows == 1 || (is_large && rows <= kRowsOfDotProducts));
            narrow = has_few_long_rows ? stacks.columns() : narrow_columns(micro_, depth, stacks.columns());
        }
        const int64_t columns_ahead = narrow == stacks.columns() ? kDotColumnsAhead : micro_.panel_width;
        return {right,
                depth,
                rereads_left ? kKBlockBesideLeft : micro_.k_block_for(depth),
                is_in_place ? Packing::LastRow : Packing::EachKBlock,
                stacks.columns() - narrow,
                is_streamed ? columns_ahead * depth : 0};
    }

    /// Returns nullopt unless B is one matrix that is worth packing whole. Its sums are the same either way.
    std::optional<WeightLayout> layout_to_pack(const Stacks& stacks) const {
        const auto& [dtype, batch, strides] = right_.layout;
        const int64_t columns = stacks.columns();
        const double bytes = static_cast<double>(stacks.depth * micro_.b_bytes) * static_cast<double>(columns);
        const double left_bytes =
            static_cast<double>(stacks.depth * micro_.a_bytes) * static_cast<double>(stacks.rows());
        const bool suits = !packed_ && std::ranges::all_of(batch.strides, [](int64_t stride) { return stride == 0; }) &&
                           stacks.rows() >= kRowsWorthPackingWhole && columns > 2 * micro_.panel_width &&
                           left_bytes > static_cast<double>(kThisCpu.l2_bytes) / 2 && bytes <= kMostBytesPackedWhole &&
                           right_.first_narrow_column == columns;
        if (!suits || (stacks.depth > kDeepestKeptPanel && is_left_worth_copying())) return std::nullopt;
        return WeightLayout{dtype, {}, {{stacks.depth}, {strides.row}}, columns, strides.column};
    }

    Traits traits(const Stacks& stacks) const {
        if (packed_at_call_) return {.is_right_packed = true};
        const bool splits_last_row = right_.packing == Packing::LastRow && stacks.columns() % micro_.lanes != 0;
        const bool has_whole_k_blocks = packed_ || (right_.k_block >= stacks.depth && !splits_last_row);
        const bool is_deep = !packed_ && stacks.depth > kDeepestKeptPanel && !micro_.takes_words();
        return {.is_right_packed = packed_ != nullptr,
                .may_use_registers = has_whole_k_blocks && right_.first_narrow_column == stacks.columns(),
                .copies_left_by_pieces = is_deep && is_left_worth_copying() && stacks.rows() > kFewRows &&
                                         stacks.columns() >= micro_.panel_width};
    }

    const MicroKernel& micro_;
    PackedWeights packed_;
    bool swapped_;
    bool copies_left_ = false;
    MatrixStack left_;
    StridedRight::Options right_;
    PackedRight::Options packed_options_;
    std::optional<WeightLayout> packed_at_call_;
    Gemm gemm_;
};

class Int8Matmul {
  public:
    Int8Matmul(const int8::MicroKernel& micro, PackedWeights packed, const Stacks& stacks, const Operand& right)
        : micro_(micro),
          packed_(std::move(packed)),
          inputs_(stacks.inputs),
          weights_(WeightLayout::of_matrices(right)),
          right_{{0, stacks.depth}, inputs_[kRight].batch},
          gemm_(micro, stacks.depth, stacks.results, {.is_right_packed = true}) {
        // The packed matrices are numbered through the axes along which B changes.
        AxisGroup& numbering = right_.numbering;
        for (int64_t count = 1, axis = std::ssize(numbering.strides); axis-- > 0;) {
            if (numbering.strides[axis] != 0)
                numbering.strides[axis] = std::exchange(count, count * numbering.extents[axis]);
        }
    }

    LoopExecutor executor() const { return gemm_.executor(); }

    void operator()(const Context& context, Addresses operands) const {
        const PackedWeights packed = packed_for_call(context, packed_, micro_, operands[kRight], weights_);
        gemm_.share_blocks(context, [&](Interval blocks) {
            StridedLeft left(inputs_[kLeft], operands[kLeft]);
            PackedRight right(*packed, right_);
            int8::ZeroPointOperands both(micro_, left, right,
                                         {inputs_, operands, packed->depth(), gemm_.blocking().rows});
            gemm_.run(context, blocks, both, both, operands + inputs_.size());
        });
    }

  private:
    const int8::MicroKernel& micro_;
    PackedWeights packed_;
    std::vector<MatrixStack> inputs_;
    WeightLayout weights_;
    PackedRight::Options right_;
    Gemm gemm_;
};

/// Whether the transposed result is better to compute, as b' @ a'. The gradient of a weight often is.
bool is_better_transposed(const MicroKernel& micro, std::span<const Operand> operands) {
    const Operand& result = operands.back();
    if (result.shape.size() != 2 || result.shape[0] <= 1) return false;
    if (result.shape[1] == 1) return operands[kLeft].strides[0] == 1;
    return result.strides[0] == 1 && result.shape[0] >= std::min(result.shape[1], micro.lanes);
}

std::vector<Operand> transposed(std::span<const Operand> given) {
    std::vector<Operand> operands(given.begin(), given.end());
    std::swap(operands[kLeft], operands[kRight]);
    for (Operand& operand : operands) {
        std::swap(operand.shape[0], operand.shape[1]);
        std::swap(operand.strides[0], operand.strides[1]);
    }
    return operands;
}

double flops_of(std::span<const Operand> operands, const SharedEpilogue& epilogue, int64_t per_pair = 2) {
    const auto per_sum = static_cast<double>(per_pair * operands[kLeft].shape.back());
    return (per_sum + (epilogue ? epilogue->program().flops() : 0)) *
           static_cast<double>(operands.back().shape.count());
}

}  // namespace

Kernel matmul_kernel(const MicroKernel& micro, PackedWeights packed, std::optional<LoopProgram> epilogue) {
    return [&micro, packed = std::move(packed),
            program = share_epilogue(std::move(epilogue))](std::span<const Operand> operands) {
        if (operands.back().shape.count() == 0) return Task();
        const bool swaps = !packed && is_better_transposed(micro, operands);
        const Stacks stacks = swaps ? Stacks(transposed(operands), 2, program) : Stacks(operands, 2, program);
        return task_of(FloatMatmul(micro, packed, stacks, swaps), flops_of(operands, program, micro.flops_per_pair));
    };
}

Kernel rounding_matmul_kernel(PackedWeights packed, std::optional<LoopProgram> epilogue) {
    const bfloat16::Kernels kernels = bfloat16::best_kernels();
    return [kernels, inner = matmul_kernel(kernels.micro, std::move(packed), std::move(epilogue))](
               std::span<const Operand> given) {
        const Operand& a = given[kLeft];
        std::vector<Operand> operands(given.begin(), given.end());
        operands[kLeft] = {DType::BFloat16, a.shape, dense_strides(a.shape)};
        const Task task = inner(operands);
        const auto run = [=, count = given.size()](const Context& context, Addresses addresses) {
            const Scratch rounded(bytes_of(DType::BFloat16, a.shape));
            kernels.rounding.round_rows(rounded.data<uint16_t>(),
                                        {a.dtype, addresses[kLeft], a.shape[0], a.shape[1], {a.strides[0], 1}});
            const Scratch own(count * sizeof(void*));
            std::copy_n(addresses, count, own.data<void*>());
            own.data<void*>()[kLeft] = rounded.data();
            task.run(context, own.data<void*>());
        };
        return Task{run, task.flops, task.executor};
    };
}

Kernel int8_matmul_kernel(size_t input_count, PackedWeights packed, std::optional<LoopProgram> epilogue) {
    return [&micro = int8::best_micro_kernel(), input_count, packed = std::move(packed),
            program = share_epilogue(std::move(epilogue))](std::span<const Operand> given) {
        if (given.back().shape.count() == 0) return Task();
        std::vector<Operand> operands(given.begin(), given.end());
        if (Operand& zero = operands[int8::LeftZero]; input_count > int8::LeftZero && zero.shape.size() == 1) {
            zero = {zero.dtype, {zero.shape[0], 1}, {zero.strides[0], 0}};
        }
        return task_of(Int8Matmul(micro, packed, Stacks(operands, input_count, program), operands[kRight]),
                       flops_of(operands, program));
    };
}

}  // namespace onnxweld::gemm
