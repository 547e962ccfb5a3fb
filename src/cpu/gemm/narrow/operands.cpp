#include "cpu/gemm/narrow/operands.h"

#include "base/cpu.h"

namespace onnxweld::gemm::narrow {

NarrowRight::NarrowRight(const Matrix& weights, const Method& method, Bytes prefetch_bounds)
    : weights_(weights),
      method_(method),
      widened_format_(weights.format()),
      blocks_{.prefetch_bounds = prefetch_bounds} {
    if (method.widen == nullptr) return;
    k_block_ = std::min(k_block_, method.int8 != nullptr ? method.micro.k_block_for(k_block_) : method.micro.k_block);
    widened_format_.bits = 8;
    widened_format_.scales = DType::Float32;
    widened_.emplace(method.int8 != nullptr ? k_block_ / widened_format_.block_size * widened_format_.block_bytes()
                                            : k_block_ * widened_format_.row_bytes(DType::Float32));
}

Panel NarrowRight::panel(int64_t /*matrix*/, Interval columns, int64_t k) {
    const Format& format = weights_.format();
    Panel panel{&blocks_, format.width, std::min(k_block_, weights_.padded_depth() - k),
                std::min(format.width, columns.size())};
    const std::byte* const first = weights_.at(k, columns.first);
    const int64_t bytes = panel.depth / format.block_size * format.block_bytes();
    panel.is_streamed = method_.streams;
    // What is widened is read all at once, before its tile starts.
    const int64_t distance = method_.streams ? kStreamingDistance : widened_ ? bytes : Prefetcher::kWindowBytes;
    if (widened_ || method_.streams || !kThisCpu.follows_streams)
        panel.ahead = {first + distance, static_cast<size_t>(bytes)};
    blocks_ = {&format, first, blocks_.prefetch_bounds};
    if (!widened_) return panel;
    method_.widen(widened_->data(), blocks_, panel.depth);
    blocks_ = {&widened_format_, widened_->data(), blocks_.prefetch_bounds};
    if (method_.int8 == nullptr) panel.data = widened_->data();
    return panel;
}

TransposedRight::TransposedRight(const Matrix& weights, const Method& method)
    : weights_(weights),
      method_(method),
      widened_(kLargestBlock * weights.format().row_bytes(DType::Float32)),
      turned_(method.micro.k_block * weights.format().row_bytes(DType::Float32)) {}

// This panel's columns are some of the weights' rows, which lie within one block or are whole blocks. Its rows come
// from several of the weights' panels.
Panel TransposedRight::panel(int64_t /*matrix*/, Interval columns, int64_t k) {
    const Format& format = weights_.format();
    const int64_t count = std::min(format.width, columns.size());
    const int64_t skipped = columns.first % format.block_size;
    const Panel panel{turned_.data(), method_.micro.padded(count),
                      std::min(method_.micro.k_block, weights_.columns() - k), count};
    for (int64_t row = 0; row < panel.depth; row += format.width) {
        method_.widen(widened_.data(), {&format, weights_.at(columns.first, k + row)},
                      round_up(skipped + count, format.block_size));
        method_.micro.pack(turned_.data<float>() + row * panel.stride, {DType::Float32,
                                                                        widened_.data<float>() + skipped * format.width,
                                                                        std::min(format.width, panel.depth - row),
                                                                        count,
                                                                        {1, format.width}});
    }
    return panel;
}

}  // namespace onnxweld::gemm::narrow
