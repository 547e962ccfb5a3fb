// A convolution as GEMM, in any precision: im2col [pixels, taps x channels] by weights [taps x channels, filters].
#include "cpu/conv/im2col.h"
#include "cpu/conv/nhwc/problem.h"
#include "cpu/gemm/int8/zero_points.h"

namespace onnxweld::nhwc {
namespace {

using namespace gemm;

class Im2colGemm {
  public:
    explicit Im2colGemm(Problem problem)
        : problem_(std::move(problem)),
          im2col_(problem_.micro, problem_.loops, problem_.geometry, problem_.operands[Problem::kImages],
                  problem_.channels),
          weights_{{0, im2col_.depth()}, {{problem_.groups}, {1}}},
          gemm_(problem_.micro, im2col_.depth(), problem_.by_pixel(),
                {.is_right_packed = true, .is_left_copied = im2col_.is_copied()}) {
        gemm_.interleave_matrices();
        if (!problem_.micro.is_int8()) return;
        for (size_t i = 0; i < problem_.input_count; ++i) {
            const Operand& input = problem_.operands[i];
            const int64_t stride = i == int8::RightZero && input.shape.count() > 1 ? input.strides[0] : 0;
            int8_inputs_.push_back({input.dtype, {{problem_.groups}, {problem_.filters * stride}}, {0, stride}});
        }
    }

    LoopExecutor executor() const { return gemm_.executor(); }

    void operator()(const Context& context, Addresses operands) const {
        const PackedWeights packed = problem_.matrix(context, operands);
        const int64_t most_rows = gemm_.blocking().rows;
        gemm_.share_blocks(context, [&](Interval blocks) {
            Im2colRows left(im2col_, operands[Problem::kImages], most_rows, padding(operands));
            PackedRight right(*packed, weights_);
            if (int8_inputs_.empty()) return gemm_.run(context, blocks, left, right, operands + problem_.input_count);
            int8::ZeroPointOperands both(static_cast<const int8::MicroKernel&>(problem_.micro), left, right,
                                         {int8_inputs_, operands, packed->depth(), most_rows, im2col_.is_copied()});
            gemm_.run(context, blocks, both, both, operands + problem_.input_count);
        });
    }

  private:
    /// Padding stands for zero, so in int8 it is the zero point.
    uint8_t padding(Addresses operands) const {
        const bool is_given =
            int8_inputs_.size() > int8::LeftZero && int8_inputs_[int8::LeftZero].dtype != DType::Undefined;
        return is_given ? *static_cast<const uint8_t*>(operands[int8::LeftZero]) : 0;
    }

    Problem problem_;
    Im2col im2col_;
    PackedRight::Options weights_;
    Gemm gemm_;
    std::vector<MatrixStack> int8_inputs_;  ///< Empty for floats.
};

}  // namespace

Task multiply_im2col(Problem problem) {
    return task_of(Im2colGemm(std::move(problem)));
}

}  // namespace onnxweld::nhwc
