// A transposed convolution as several ordinary ones. The results that lie a stride apart along each axis are a *phase*.
// All of a phase are reached by the same few taps, so it is a convolution by those, at a stride of 1.
#include "cpu/conv/im2col.h"
#include "cpu/conv/nhwc/problem.h"

namespace onnxweld::nhwc {
namespace {

using namespace gemm;

constexpr size_t kFirstSpatialAxis = 2;
constexpr AxisSet kChannelAxis = 0b10;

// The phases take turns after so many blocks of rows, while the images and the results' lines are in the cache.
constexpr int64_t kRowBlocksInTurn = 4;

/// The window of one phase, and which of the weights' taps each of its own is.
struct PhaseWindow {
    PhaseWindow(const Window& whole, const Shape& phase) {
        for (size_t i = 0; i < phase.size(); ++i) add_axis(whole.axes[i], phase[i]);
    }

    /// Tap t takes the image at (result + pad - t * dilation) / stride, if that is whole. So the last tap comes first.
    void add_axis(const WindowAxis& axis, int64_t first_result) {
        const auto distance = [&](int64_t tap) { return first_result + axis.pad_before - tap * axis.dilation; };
        std::vector<int64_t> own;
        for (int64_t tap = axis.taps; tap-- > 0;) {
            if (distance(tap) % axis.stride == 0) own.push_back(tap);
        }
        const Sliding sliding{.dilation = own.size() > 1 ? (distance(own[1]) - distance(own[0])) / axis.stride : 1,
                              .pad_before = own.empty() ? 0 : -distance(own[0]) / axis.stride};
        const WindowAxis added{sliding, axis.positions, std::ssize(own),
                               divide_up(axis.image - first_result, axis.stride)};
        window.axes.push_back(added);
        window.image.push_back(added.image);
        window.taps.push_back(added.taps);
        window.positions.push_back(added.positions);
        for (const int64_t outer : std::exchange(taps, {})) {
            for (const int64_t tap : own) taps.push_back(outer * axis.taps + tap);
        }
    }

    Window window;
    std::vector<int64_t> taps{0};
};

/// The rows of the packed weights that belong to some taps.
class TapPanels final : public RightOperand {
  public:
    TapPanels(const PackedMatrix& weights, std::span<const int64_t> taps, int64_t channels)
        : weights_(weights), taps_(taps), channels_(channels) {}

    Panel panel(int64_t /*matrix*/, Interval columns, int64_t k) override {
        const int64_t width = weights_.width_at(columns.first);
        Panel panel{weights_.at(0, columns.first), width, 0, std::min(width, columns.size())};
        if (taps_.empty()) return panel;
        const auto [tap, channel] = std::div(k, channels_);
        panel.data = weights_.at(taps_[tap] * channels_ + channel, columns.first);
        panel.depth = std::min(weights_.micro().k_block_for(channels_), channels_ - channel);
        if (weights_.is_large() && channel + panel.depth < channels_) panel.prefetch_next(weights_.micro().b_bytes);
        return panel;
    }

  private:
    const PackedMatrix& weights_;
    std::span<const int64_t> taps_;
    int64_t channels_;
};

class Phase {
  public:
    Phase(const Problem& problem, const Shape& phase, PhaseWindow own)
        : taps_(std::move(own.taps)),
          im2col_(problem.micro, problem.loops, own.window, problem.operands[Problem::kImages], problem.channels),
          gemm_(problem.micro, im2col_.depth(), results_of(problem, phase, own.window),
                {.is_right_packed = true,
                 .may_use_registers = taps_.size() == 1,
                 .is_left_copied = im2col_.is_copied()}) {}

    const Gemm& gemm() const { return gemm_; }

    void run(const Context& context, const Problem& problem, Addresses operands, Interval blocks) const {
        const Scratch results(offsets_.size() * sizeof(void*));
        for (size_t i = 0; i < offsets_.size(); ++i) {
            results.data<void*>()[i] = static_cast<std::byte*>(operands[problem.input_count + i]) + offsets_[i];
        }
        Im2colRows left(im2col_, operands[Problem::kImages], gemm_.blocking().rows, 0);
        TapPanels right(*problem.weights.matrix, taps_, problem.channels);
        gemm_.run(context, blocks, left, right, results.data<void*>());
    }

  private:
    gemm::Results results_of(const Problem& problem, const Shape& phase, const Window& window) {
        std::vector<Operand> arrays(problem.operands.begin() + problem.input_count, problem.operands.end());
        for (Operand& array : arrays) {
            int64_t offset = 0;
            for (size_t i = 0; i < phase.size(); ++i) {
                int64_t& stride = array.strides[kFirstSpatialAxis + i];
                offset += phase[i] * stride;
                stride *= problem.geometry.axes[i].stride;
                array.shape[kFirstSpatialAxis + i] = window.positions[i];
            }
            offsets_.push_back(offset * static_cast<int64_t>(size_of(array.dtype)));
        }
        return {problem.epilogue, arrays, ~kChannelAxis, kChannelAxis};
    }

    std::vector<int64_t> offsets_;  ///< Of its first result in each array, in bytes.
    std::vector<int64_t> taps_;
    Im2col im2col_;
    Gemm gemm_;
};

class Transposed {
  public:
    explicit Transposed(Problem problem) : problem_(std::move(problem)) {
        Shape counts;
        for (const WindowAxis& axis : problem_.geometry.axes) counts.push_back(std::min(axis.stride, axis.image));
        Shape phase = zeros(counts.size());
        do {
            phases_.push_back(std::make_shared<const Phase>(problem_, phase, PhaseWindow(problem_.geometry, phase)));
            cycles_ +=
                phases_.back()->gemm().block_cycles() * static_cast<double>(phases_.back()->gemm().block_count());
        } while (advance(phase, counts));
        turns_ = divide_up(phases_.front()->gemm().blocking().row_blocks, kRowBlocksInTurn);
    }

    LoopExecutor executor() const { return phases_.front()->gemm().executor(); }

    void operator()(const Context& context, Addresses operands) const {
        const int64_t count = turns_ * std::ssize(phases_);
        context.parallel_for(kLayerSharing, count, cycles_ / static_cast<double>(count),
                             [&](int64_t first, int64_t last) {
                                 for (int64_t piece = first; piece < last; ++piece) {
                                     const auto [turn, index] = std::div(piece, std::ssize(phases_));
                                     const int64_t blocks = phases_[index]->gemm().block_count();
                                     phases_[index]->run(context, problem_, operands,
                                                         {blocks * turn / turns_, blocks * (turn + 1) / turns_});
                                 }
                             });
    }

  private:
    Problem problem_;
    std::vector<std::shared_ptr<const Phase>> phases_;
    double cycles_ = 0;
    int64_t turns_ = 1;
};

}  // namespace

Kernel conv_transpose_kernel(ConvSettings settings, PackedWeights weights) {
    auto choose = [weights = std::move(weights), &inner = inner_loops()](ConvProblem sized) {
        return task_of(Transposed({std::move(sized), inner, {weights}}));
    };
    return kernel_from_method(std::move(settings), ConvDirection::Transposed, std::move(choose));
}

}  // namespace onnxweld::nhwc
