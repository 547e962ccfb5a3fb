// A convolution as GEMM: weights [filters, channels x taps] by im2col [channels x taps, positions].
#include "cpu/conv/im2col.h"
#include "cpu/conv/nchw/conv.h"

namespace onnxweld::nchw {
namespace {

using gemm::StridedRight;
using Use = std::function<void(gemm::RightOperand&)>;

// With no more filters than this, a panel is read too few times to repay copying it to aligned rows.
constexpr int64_t kFiltersNotWorthPacking = 32;

// Channels that lie a multiple of this apart all fall on one set of the cache, and so are always packed.
constexpr int64_t kAliasingBytes = 4096;

class Im2colGemm {
  public:
    Im2colGemm(ConvProblem problem, WithColumns with_columns)
        : problem_(std::move(problem)),
          with_columns_(std::move(with_columns)),
          depth_(problem_.channels * problem_.taps),
          weights_{problem_.dtype, {{problem_.batch, problem_.groups}, {0, problem_.filters * depth_}}, {depth_, 1}},
          gemm_(problem_.micro, depth_, problem_.by_filter(problem_.groups), {.may_use_registers = false}) {
        gemm_.reuse_right(1);
    }

    LoopExecutor executor() const { return gemm_.executor(); }

    void operator()(const Context& context, Addresses operands) const {
        gemm_.share_blocks(context, [&](Interval blocks) {
            gemm::StridedLeft weights(weights_, operands[ConvProblem::kWeights]);
            const auto run = [&](gemm::RightOperand& columns) {
                gemm_.run(context, blocks, weights, columns, operands + problem_.input_count);
            };
            // With no channels there may be any number of taps, and nothing to gather.
            depth_ == 0 ? with_images(problem_, operands, std::cref(run))
                        : with_columns_(problem_, operands, std::cref(run));
        });
    }

    /// For a window of one tap that stops at every element, the image is its own im2col.
    static void with_images(const ConvProblem& problem, Addresses operands, const Use& use) {
        const int64_t size = problem.channel_size;
        const StridedRight::Options options{
            {problem.dtype, {{problem.batch * problem.groups}, {problem.channels * size}}, {size, 1}},
            problem.channels,
            problem.micro.k_block_for(problem.channels),
            problem.filters <= kFiltersNotWorthPacking && size * problem.micro.b_bytes % kAliasingBytes != 0
                ? StridedRight::Packing::LastRow
                : StridedRight::Packing::EachKBlock};
        StridedRight images(problem.micro, options, operands[ConvProblem::kImages]);
        use(images);
    }

  private:
    ConvProblem problem_;
    WithColumns with_columns_;
    int64_t depth_;
    gemm::MatrixStack weights_;
    gemm::Gemm gemm_;
};

void with_im2col(const ConvProblem& problem, Addresses operands, const Use& use) {
    Im2colColumns columns(problem.micro, problem.loops, problem.geometry, operands[ConvProblem::kImages],
                          problem.channels);
    use(columns);
}

}  // namespace

Task multiply_columns(ConvProblem problem, WithColumns with_columns) {
    return gemm::task_of(Im2colGemm(std::move(problem), std::move(with_columns)));
}

Kernel conv_kernel(ConvSettings settings) {
    return kernel_from_method(std::move(settings), ConvDirection::Forward, [](ConvProblem problem) {
        if (has_long_window(problem)) return convolve_long_window(std::move(problem));
        if (suits_direct(problem)) return convolve_directly(std::move(problem));
        const bool is_pointwise = std::ranges::all_of(problem.geometry.axes, &WindowAxis::is_pointwise);
        return multiply_columns(std::move(problem), is_pointwise ? Im2colGemm::with_images : with_im2col);
    });
}

}  // namespace onnxweld::nchw
