// With one channel a group there is no depth to multiply over, and each filter is a stencil.
#include "cpu/conv/nchw/conv.h"
#include "cpu/stencil/stencil.h"

namespace onnxweld::nchw {
namespace {

// From this many filters a channel, a matrix product reuses what it gathers well enough to be faster.
constexpr int64_t kFiltersWorthMultiplying = 6;

// Small channels are taken several at a time, up to this many results, so that the epilogue has whole tiles.
constexpr int64_t kBlockElements = 1024;

class Depthwise {
  public:
    explicit Depthwise(ConvProblem problem)
        : problem_(std::move(problem)),
          block_groups_(
              std::clamp<int64_t>(kBlockElements / (problem_.filters * problem_.positions), 1, problem_.groups)),
          sink_(problem_.by_filter(1), {block_groups_ * problem_.filters, problem_.positions}),
          stencil_(problem_.dtype, problem_.geometry) {}

    LoopExecutor executor() const { return sink_.executor(); }

    void operator()(const Context& context, Addresses operands) const {
        const int64_t blocks = divide_up(problem_.groups, block_groups_);
        const int64_t elements = block_groups_ * problem_.filters * problem_.positions;
        const double cycles = static_cast<double>(elements) * (1 + static_cast<double>(problem_.taps) / 8);
        context.parallel_for(problem_.batch * blocks, cycles, [&](int64_t first, int64_t last) {
            const stencil::Frame frame(stencil_, 0);
            gemm::Sink::Writer writer(sink_, operands + problem_.input_count);
            for (int64_t block = first; block < last; ++block) {
                const int64_t group = block % blocks * block_groups_;
                const Interval groups{group, std::min(group + block_groups_, problem_.groups)};
                run_block(operands, block / blocks, groups, frame, writer);
            }
        });
    }

  private:
    void run_block(Addresses operands, int64_t image, Interval groups, const stencil::Frame& frame,
                   gemm::Sink::Writer& writer) const {
        const int64_t filters = problem_.filters;
        const gemm::Block block{image, {groups.first * filters, groups.last * filters}, {0, problem_.positions}};
        const gemm::Output output = writer.start(block);
        for (int64_t group = groups.first; group < groups.last; ++group) {
            const int64_t size = problem_.channel_size;
            frame.load({operands[ConvProblem::kImages], problem_.batch * problem_.groups * size,
                        (image * problem_.groups + group) * size});
            for (int64_t filter = group * filters; filter < (group + 1) * filters; ++filter) {
                const void* weights = problem_.at(operands, ConvProblem::kWeights, filter * problem_.taps);
                void* const result = output.from(filter - block.rows.first, 0, problem_.micro.c_bytes).data;
                frame.fold(stencil_.loops.weighted_sum, result, weights);
            }
        }
        writer.finish(block, output.data);
    }

    ConvProblem problem_;
    int64_t block_groups_;
    gemm::Sink sink_;
    stencil::Stencil stencil_;
};

}  // namespace

bool suits_direct(const ConvProblem& problem) {
    return problem.channels == 1 && problem.filters < kFiltersWorthMultiplying && stencil::suits(problem.geometry);
}

Task convolve_directly(ConvProblem problem) {
    return gemm::task_of(Depthwise(std::move(problem)));
}

}  // namespace onnxweld::nchw
