#include "kernels/conv_results.h"

namespace onnxweld {
namespace {

// The epilogue's values for a tile of this size stay in the first-level cache.
constexpr int64_t kTileElements = 1024;

}  // namespace

ConvResults::ConvResults(DType dtype, const TileProgram* epilogue, std::span<const Operand> operands)
    : element_size_(static_cast<int64_t>(size_of(dtype))),
      epilogue_(epilogue),
      operands_(operands.begin(), operands.end()) {
    for (Operand& operand : operands_) operand.shape[0] = operand.shape[1] = 1;
    spatial_ = axes_of(operands_, 0);
    collapse(spatial_);
    if (spatial_.empty()) spatial_.push_back({1, false, std::vector<int64_t>(operands.size())});
}

std::byte* ConvResults::address(Addresses operands, size_t operand, const ConvBlock& block) const {
    const Shape& strides = operands_[operand].strides;
    int64_t offset = block.image * strides[0] + block.filters.first * strides[1];
    int64_t position = block.positions.first;
    for (size_t axis = spatial_.size(); --axis > 0; position /= spatial_[axis].extent) {
        offset += position % spatial_[axis].extent * spatial_[axis].strides[operand];
    }
    offset += position * spatial_.front().strides[operand];
    return static_cast<std::byte*>(operands[operand]) +
           offset * static_cast<int64_t>(size_of(operands_[operand].dtype));
}

ConvResults::Writer::Writer(const ConvResults& results, Addresses operands, int64_t capacity)
    : results_(results),
      operands_(operands),
      product_(results.epilogue_ ? static_cast<size_t>(checked_product(capacity, results.element_size_)) : 0) {
    if (results.epilogue_ == nullptr) return;
    strides_.push_back({0, 1});
    for (size_t i = 0; i < results.operands_.size(); ++i) {
        strides_.push_back({results.operands_[i].strides[1], results.spatial_.back().strides[i]});
    }
    corners_.resize(strides_.size());
    tiles_.emplace(*results.epilogue_, strides_.data(), std::min(capacity, kTileElements));
}

std::pair<std::byte*, int64_t> ConvResults::Writer::start(const ConvBlock& block) const {
    if (tiles_) return {product_.data(), block.positions.size()};
    return {results_.address(operands_, 0, block), results_.operands_.front().strides[1]};
}

// A tile has several rows only if they are whole rows of the block. The product is then dense over every tile, so the
// interpreter never takes it for something that it gathered from the same address before.
void ConvResults::Writer::finish(const ConvBlock& block) {
    if (!tiles_) return;
    const int64_t line = results_.spatial_.back().extent;
    const int64_t width = block.positions.size();
    for (int64_t column = 0, columns = 0; column < width; column += columns) {
        const int64_t position = block.positions.first + column;
        columns = std::min({width - column, line - position % line, kTileElements});
        const int64_t rows = columns == width ? kTileElements / columns : 1;
        for (int64_t row = 0; row < block.filters.size(); row += rows) {
            const int64_t filter = block.filters.first + row;
            run_tile(
                product_.data() + (row * width + column) * results_.element_size_,
                {block.image, {filter, std::min(filter + rows, block.filters.last)}, {position, position + columns}});
        }
    }
}

void ConvResults::Writer::run_tile(std::byte* product, const ConvBlock& tile) {
    corners_.front() = product;
    strides_.front().row = tile.positions.size();
    for (size_t i = 1; i < corners_.size(); ++i) corners_[i] = results_.address(operands_, i - 1, tile);
    tiles_->run(results_.epilogue_->straight(), corners_.data(), static_cast<size_t>(tile.filters.size()),
                static_cast<size_t>(tile.positions.size()));
}

}  // namespace onnxweld
