#include "cpu/attention/rounded_products.h"

namespace onnxweld::attention {

RoundedProducts::RoundedProducts(const TiledProblem& problem, const gemm::bfloat16::Kernels& kernels,
                                 int64_t block_keys)
    : problem_(problem),
      micro_(kernels.micro),
      rounding_(kernels.rounding),
      keys_(bytes_of(DType::BFloat16, {problem.keys, problem.depth})),
      values_(bytes_of(DType::Float32, {problem.channels, micro_.padded(key_pairs())})),
      queries_(bytes_of(DType::BFloat16, {problem.depth, micro_.panel_width})),
      weights_(bytes_of(DType::BFloat16, {block_keys + 1, micro_.panel_width})) {}

void RoundedProducts::take_head(const void* keys, const void* values) {
    const auto rows_of = [&](const void* data, int64_t columns) {
        return gemm::Matrix{DType::Float32, data, problem_.keys, columns, {columns, 1}};
    };
    rounding_.round_rows(keys_.data<uint16_t>(), rows_of(keys, problem_.depth));
    // A word is as large as a float, so the float kernel can turn them.
    const int64_t stride = micro_.padded(problem_.channels);
    const Scratch paired(bytes_of(DType::Float32, {key_pairs(), stride}));
    rounding_.pair_rows(paired.data(), rows_of(values, problem_.channels));
    problem_.micro.pack(values_.data(), {DType::Float32, paired.data(), problem_.channels, key_pairs(), {1, stride}});
}

void RoundedProducts::take_queries(const float* panel, int64_t width) {
    width_ = width;
    rounding_.pair_rows(queries_.data(), {DType::Float32, panel, problem_.depth, width, {width, 1}});
}

void RoundedProducts::score(Interval keys, float* scores) const {
    micro_.multiply({.rows = keys.size(),
                     .a = {keys_.data<uint16_t>() + keys.first * problem_.depth, {problem_.depth, 1}},
                     .b = {queries_.data(), width_, problem_.depth, width_},
                     .c = {scores, width_}});
}

void RoundedProducts::add_values(Interval keys, const float* weights, float* results) const {
    constexpr int64_t kPair = gemm::bfloat16::kWordDepth;
    rounding_.pair_rows(weights_.data(), {DType::Float32, weights, keys.size(), width_, {width_, 1}});
    micro_.multiply({.rows = problem_.channels,
                     .a = {values_.data<uint16_t>() + keys.first, {kPair * micro_.padded(key_pairs()), 1}},
                     .b = {weights_.data(), width_, round_up(keys.size(), kPair), width_},
                     .addend = {results, width_},
                     .c = {results, width_}});
}

}  // namespace onnxweld::attention
