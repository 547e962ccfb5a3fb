// GEMM by narrow weights, in one of four ways:
//
//              float32 activations                        int8 activations
//   few rows   weights are widened in registers           weights are masked out of their words in registers
//   many rows  a K block is widened to float32 in the     a K block is widened to bytes in the first-level cache
//              first-level cache, for the float kernel
#include "cpu/gemm/narrow/matmul.h"

#include "base/cpu.h"
#include "cpu/gemm/gemm.h"
#include "cpu/gemm/int8/micro_kernel.h"
#include "cpu/gemm/narrow/operands.h"

namespace onnxweld::gemm::narrow {
namespace {

// With more rows, widening a K block once costs less than doing so in registers for each group of them.
constexpr int64_t kFewRows = 8;

// A GEMV's weights come from memory, and a thread reads them fastest in one piece.
constexpr Sharing kGemvSharing{.least_cycles = kParallelCycles / 4, .pieces = 1};

const MicroKernel& for_widened(const Int8Kernels& kernels, [[maybe_unused]] const Format& format) {
#ifdef __x86_64__
    // A shorter block fills half of a tile's depth, and its sums would be stored and scaled twice as often.
    constexpr int64_t kLeastTiledBlock = 64;
    if (format.block_size >= kLeastTiledBlock && &int8::best_micro_kernel() == &int8::kAmx) return kAmx;
#endif
    return kernels.for_widened;
}

Method method_for(const Format& format, int64_t rows, Product product) {
    if (const Int8Kernels* const int8 = product == Product::MayQuantise ? int8_kernels(format) : nullptr) {
        return rows <= kFewRows ? Method{int8->micro, int8} : Method{for_widened(*int8, format), int8, int8->widen};
    }
    const FloatKernels& floats = float_kernels(format);
    return rows <= kFewRows && product != Product::Transposed
               ? Method{floats.micro}
               : Method{float_micro_kernel(DType::Float32), nullptr, floats.widen};
}

class NarrowMatmul {
  public:
    NarrowMatmul(std::shared_ptr<const Matrix> weights, std::span<const Operand> operands, size_t input_count,
                 Product product, SharedEpilogue epilogue)
        : weights_(std::move(weights)),
          input_count_(input_count),
          is_transposed_(product == Product::Transposed),
          depth_(operands.front().shape.back()),
          padded_depth_(is_transposed_ ? depth_ : weights_->padded_depth()),
          rows_(operands.back().shape.count() / operands.back().shape.back()),
          method_(method_for(weights_->format(), rows_, product)),
          gemm_(method_.micro, padded_depth_, results_by_row(std::move(epilogue), operands.subspan(input_count)),
                {.may_use_registers = false}) {
        method_.streams = rows_ <= kMostStreamingRows && !is_transposed_ && weights_->is_streamed();
        const auto& [dtype, shape, strides] = operands.front();
        given_ = {dtype, {}, {0, strides.back()}};
        std::vector<LoopAxis> axes = axes_of(operands.first(1), AxisSet{1} << (shape.size() - 1));
        std::erase_if(axes, [](const LoopAxis& axis) { return axis.reduced; });
        collapse(axes);
        for (const LoopAxis& axis : axes) given_.batch.push_back(axis.extent, axis.strides.front());

        has_whole_rows_ = strides.back() == 1 && padded_depth_ == depth_;
        if (method_.int8 != nullptr) {
            left_ = {DType::UInt8, {}, {method_.int8->row_bytes(padded_depth_, weights_->format()), 0}};
        } else {
            is_read_in_place_ = has_whole_rows_ && axes.size() <= 1;
            left_ = {dtype, {}, {is_read_in_place_ && !axes.empty() ? axes.front().strides.front() : padded_depth_, 1}};
        }
    }

    LoopExecutor executor() const { return gemm_.executor(); }

    void operator()(const Context& context, Addresses operands) const {
        const int64_t room = rows_ + method_.micro.register_rows;  // AMX reads whole groups of rows.
        const Scratch prepared(is_read_in_place_ ? 0 : bytes_of(left_.dtype, {room, left_.strides.row}));
        if (!is_read_in_place_) {
            context.parallel_for(kLayerSharing, rows_, static_cast<double>(depth_), [&](int64_t first, int64_t last) {
                prepare({first, last}, operands[0], prepared.data());
            });
        }
        const Sharing sharing = rows_ <= kFewRows ? kGemvSharing : Sharing();
        context.parallel_for(sharing, gemm_.block_count(), gemm_.block_cycles(), [&](int64_t first, int64_t last) {
            StridedLeft left(left_, is_read_in_place_ ? operands[0] : prepared.data());
            const auto by = [&](RightOperand&& right) {
                gemm_.run(context, {first, last}, left, right, operands + input_count_);
            };
            is_transposed_ ? by(TransposedRight(*weights_, method_))
                           : by(NarrowRight(*weights_, method_, start_prefetching({first, last})));
        });
    }

  private:
    /// Returns what a thread that takes these blocks should prefetch within.
    Bytes start_prefetching(Interval blocks) const {
        // A thread that works alone runs on into the next matrix, which usually follows in memory.
        if (rows_ > kFewRows || kThisCpu.follows_streams || blocks.size() == gemm_.block_count()) {
            return {weights_->at(0, 0), static_cast<size_t>(weights_->bytes() + 2 * Prefetcher::kWindowBytes)};
        }
        const auto start_of = [&](int64_t block) {
            const int64_t column = std::min(block * gemm_.blocking().columns, weights_->columns());
            return weights_->at(0, round_up(column, weights_->format().width));
        };
        const Bytes own(start_of(blocks.first), start_of(blocks.last));
        Prefetcher::start(own);
        return own;
    }

    /// Makes some rows dense, pads them with zeros, and perhaps quantises them.
    void prepare(Interval rows, const void* data, std::byte* prepared) const {
        const Scratch scratch(bytes_of(DType::Float32, {padded_depth_}));
        for (int64_t row = rows.first; row < rows.last; ++row) {
            const auto* values = reinterpret_cast<const float*>(given_.at(data, row, 0, 0));
            std::byte* const to = prepared + row * left_.strides.row * static_cast<int64_t>(size_of(left_.dtype));
            if (method_.int8 == nullptr || !has_whole_rows_) {
                auto* const padded = method_.int8 == nullptr ? reinterpret_cast<float*>(to) : scratch.data<float>();
                for (int64_t k = 0; k < depth_; ++k) padded[k] = values[k * given_.strides.column];
                std::fill(padded + depth_, padded + padded_depth_, 0.0F);
                values = padded;
            }
            if (method_.int8 != nullptr) method_.int8->quantise(to, values, padded_depth_, weights_->format());
        }
    }

    std::shared_ptr<const Matrix> weights_;
    size_t input_count_;
    bool is_transposed_;
    int64_t depth_;
    int64_t padded_depth_;
    int64_t rows_;
    Method method_;
    Gemm gemm_;
    MatrixStack given_;  ///< The activations, as a stack of single rows.
    MatrixStack left_;   ///< As the micro-kernel reads them.
    bool has_whole_rows_;
    bool is_read_in_place_ = false;
};

}  // namespace

int64_t panel_width() {
    return float_micro_kernel(DType::Float32).panel_width;
}

Kernel matmul_kernel(size_t input_count, std::shared_ptr<const Matrix> weights, Product product,
                     std::optional<LoopProgram> epilogue) {
    return [=, weights = std::move(weights),
            program = share_epilogue(std::move(epilogue))](std::span<const Operand> operands) {
        const auto sums = static_cast<double>(operands.back().shape.count());
        if (sums == 0) return Task();
        const double per_sum =
            2 * static_cast<double>(operands.front().shape.back()) + (program ? program->program().flops() : 0);
        return task_of(NarrowMatmul(weights, operands, input_count, product, program), sums * per_sum);
    };
}

}  // namespace onnxweld::gemm::narrow
