#include "kernels/channels_last/problem.h"

namespace onnxweld::channels_last {
namespace {

constexpr size_t kChannelAxis = 1;

// A slab of a 64-column panel is then 32 KB, and stays near the core while the pixels pass it.
constexpr int64_t kSlabDepth = 128;

}  // namespace

Problem::Problem(std::shared_ptr<const Recipe> shared, std::span<const Operand> operands, const Shape& taps)
    : recipe(std::move(shared)),
      batch(operands.front().shape[0]),
      channels(operands.front().shape[kChannelAxis]),
      filters(operands.back().shape[kChannelAxis]),
      weight_strides(operands[1].strides),
      first_result_(recipe->expansion ? Expansion::kBias + 1
                    : recipe->method  ? 2
                                      : 1),
      results_(operands.begin() + static_cast<ptrdiff_t>(first_result_), operands.end()) {
    const Window window = recipe->rule.place(operands.front().shape, taps, operands.back().shape);
    rows = window.axes[0];
    columns = window.axes[1];
    plain_ = PlainEpilogue::find(recipe->epilogue.program(), results_);
    for (Operand& result : results_) result.shape[kChannelAxis] = 1;
    pixel_axes_ = axes_of(results_, 0);
    collapse(pixel_axes_);
    if (pixel_axes_.empty()) pixel_axes_.push_back({1, false, std::vector<int64_t>(results_.size())});
}

void Problem::cut(int64_t block_pixels, int64_t block_filters) {
    const LoopAxis& line = pixel_axes_.back();
    emitter::TileGeometry blocks{std::min(block_pixels, line.extent), block_filters, {{block_filters, 1}}};
    blocks.cuts_columns = filters % block_filters != 0;
    for (size_t i = 0; i < results_.size(); ++i)
        blocks.strides.push_back({line.strides[i], results_[i].strides[kChannelAxis]});
    epilogue_.emplace(recipe->epilogue, blocks);
    block_bytes_ = round_up(bytes_of(DType::Float32, {block_pixels, block_filters}), kAlignment);
}

void Problem::cut_direct(int64_t block_pixels, int64_t block_filters) {
    if (!plain_) cut(block_pixels, block_filters);
}

Problem::Writer::Writer(const Problem& problem, Addresses operands)
    : problem_(problem),
      weights_(problem.recipe->method ? &problem.weights(operands) : nullptr),
      operands_(operands + problem.first_result_),
      scratch_(problem.block_bytes_ + (1 + problem.results_.size()) * sizeof(void*)) {
    if (problem.epilogue_) epilogue_.emplace(*problem.epilogue_);
}

Destination Problem::Writer::destination(Interval pixels, Interval filters) const {
    if (epilogue_ || !problem_.plain_) return {block(), filters.size()};
    return problem_.plain_->destination(operands_).from(pixels.first, filters.first);
}

void Problem::Writer::multiply(ShallowProduct product, Interval pixels, Interval filters) {
    product.pixels = pixels.size();
    multiply_shallow(problem_.recipe->direct, weights_->matrix(), product, filters, destination(pixels, filters));
    finish(pixels, filters);
}

void Problem::Writer::finish(Interval pixels, Interval filters) {
    if (!epilogue_) return;
    const std::vector<LoopAxis>& axes = problem_.pixel_axes_;
    auto** const corners = reinterpret_cast<void**>(scratch_.data() + problem_.block_bytes_);
    for (int64_t pixel = pixels.first, count = 0; pixel < pixels.last; pixel += count) {
        count = std::min(pixels.last - pixel, axes.back().extent - pixel % axes.back().extent);
        corners[0] = block() + (pixel - pixels.first) * filters.size();
        for (size_t i = 0; i < problem_.results_.size(); ++i) {
            const Operand& result = problem_.results_[i];
            int64_t offset = filters.first * result.strides[kChannelAxis];
            int64_t rest = pixel;
            for (size_t axis = axes.size(); --axis > 0; rest /= axes[axis].extent) {
                offset += rest % axes[axis].extent * axes[axis].strides[i];
            }
            offset += rest * axes.front().strides[i];
            corners[1 + i] =
                static_cast<std::byte*>(operands_[i]) + offset * static_cast<int64_t>(size_of(result.dtype));
        }
        epilogue_->run(corners, count, filters.size());
    }
}

void multiply_shallow(const DirectMicro& micro, const PackedMatrix& weights, ShallowProduct product, Interval filters,
                      const Destination& to) {
    product.fetches_ahead = weights.is_large() && filters.size() <= weights.micro().panel_width;
    for (int64_t filter = filters.first; filter < filters.last; filter += product.filters) {
        product.filters = std::min(weights.micro().panel_width, filters.last - filter);
        product.weights = static_cast<const float*>(weights.at(0, filter));
        product.weight_stride = weights.width_at(filter);
        micro.multiply(product, to.from(0, filter - filters.first));
    }
}

void multiply_packed(const PackedMatrix& b, Interval depth, Interval columns, const float* a, int64_t a_stride,
                     int64_t rows, float* c) {
    const MicroKernel& micro = b.micro();
    for (int64_t column = columns.first; column < columns.last; column += micro.panel_width) {
        for (int64_t k = depth.first; k < depth.last; k += kSlabDepth) {
            micro.multiply({.rows = rows,
                            .columns = std::min(micro.panel_width, columns.last - column),
                            .depth = std::min(kSlabDepth, depth.last - k),
                            .a = a + (k - depth.first),
                            .a_strides = {a_stride, 1},
                            .b = b.at(k, column),
                            .b_stride = b.width_at(column),
                            .c = c + (column - columns.first),
                            .c_stride = columns.size(),
                            .accumulate = k > depth.first,
                            .fetches_ahead = b.is_large()});
        }
    }
}

Task zero_gradient(int64_t count) {
    return {[count](Addresses operands) { std::fill_n(static_cast<float*>(operands[2]), count, 0.0F); }};
}

}  // namespace onnxweld::channels_last
