// Codes are multiplied as they are. What their zero points take away follows from the sums of rows and columns, and the
// sums of products start from that.
#include "kernels/integer/product.h"

namespace onnxweld::integer {
namespace {

// A slab of a panel stays in the first-level cache while the block's rows pass it.
constexpr int64_t kSlabBytes = 24 << 10;

// A block's rows stay in the second-level cache while the panels pass them.
constexpr int64_t kMostLeftBytes = 256 << 10;
constexpr int64_t kMostBlockRows = 144;
constexpr int64_t kLeastBlockRows = 24;
constexpr int64_t kRowMultiple = 6;

// Weights of this size are unlikely to be in the core's own caches when they are needed.
constexpr int64_t kLargeWeights = 64 << 10;

LoopProgram plain_store() {
    LoopProgram program;
    program.store(program.load(DType::Int32, Level::Full));
    return program;
}

uint8_t code_at(ZeroPoints zero_points, int64_t index) {
    return zero_points.data == nullptr ? 0 : zero_points.data[index * zero_points.stride];
}

}  // namespace

Recipe::Recipe(size_t inputs, std::shared_ptr<const Weights> packed, std::optional<LoopProgram> program)
    : input_count(inputs),
      weights(std::move(packed)),
      micro(weights ? *weights->micro : best_micro()),
      epilogue(std::move(program).value_or(plain_store())) {}

Product::Product(std::shared_ptr<const Recipe> recipe, std::span<const Operand> operands, const Panels& panels,
                 int64_t rows, size_t column_axis)
    : recipe_(std::move(recipe)),
      panels_(panels),
      rows_(rows),
      left_flip_(left_flip(operands[Left].dtype)),
      right_flip_(right_flip(operands[Right].dtype)),
      results_(operands.begin() + static_cast<ptrdiff_t>(recipe_->input_count), operands.end()),
      flops_(static_cast<double>(operands.back().shape.count()) *
             (2 * static_cast<double>(panels.depth()) + recipe_->epilogue.program().flops())) {
    for (size_t i = 0; i < recipe_->input_count; ++i) has_input_[i] = operands[i].dtype != DType::Undefined;
    cut();
    find_row_axes(column_axis);
    plan_scratch();

    const LoopAxis& line = row_axes_.back();
    const int64_t columns = panels_.columns_of(0).size();
    emitter::TileGeometry blocks{std::min(block_rows_, line.extent), columns, {{columns, 1}}};
    blocks.cuts_columns = panels_.columns() % columns != 0;
    for (size_t i = 0; i < results_.size(); ++i) blocks.strides.push_back({line.strides[i], column_strides_[i]});
    epilogue_.emplace(recipe_->epilogue, blocks);
}

/// Into blocks of rows, and slabs of the depth, that are each about equal.
void Product::cut() {
    const int64_t words = std::max<int64_t>(panels_.words(), 1);
    const int64_t most_rows = std::clamp(kMostLeftBytes / (words * kWordBytes), kLeastBlockRows, kMostBlockRows);
    block_rows_ = std::min(rows_, round_up(divide_up(rows_, divide_up(rows_, most_rows)), kRowMultiple));
    const Micro& micro = panels_.micro();
    slab_words_ = divide_up(words, divide_up(words, kSlabBytes / (micro.panel_width * micro.word_depth)));
}

void Product::find_row_axes(size_t column_axis) {
    for (Operand& result : results_) {
        column_strides_.push_back(result.strides[column_axis]);
        result.shape[column_axis] = 1;
    }
    row_axes_ = axes_of(results_, 0);
    collapse(row_axes_);
    if (row_axes_.empty()) row_axes_.push_back({1, false, std::vector<int64_t>(results_.size())});
}

void Product::plan_scratch() {
    const int64_t width = panels_.micro().panel_width;
    std::array<size_t, End> bytes{};
    bytes[Sums] = bytes_of(DType::Int32, {block_rows_, width});
    bytes[SharedOffsets] = bytes_of(DType::Int32, {width});
    bytes[RowZeroPoints] = bytes[RowSums] = bytes_of(DType::Int32, {block_rows_});
    bytes[Corners] = (1 + results_.size()) * sizeof(void*);
    // The extra cache line takes a gather's overrun, and the rest of the last word.
    bytes[Gathered] = bytes_of(DType::UInt8, {block_rows_, panels_.depth()}) + kAlignment;
    bytes[Packed] = bytes_of(DType::UInt8, {block_rows_, panels_.words(), kWordBytes});
    for (size_t part = 0; part < End; ++part) offsets_[part + 1] = offsets_[part] + round_up(bytes[part], kAlignment);
}

double Product::block_cycles() const {
    const Micro& micro = panels_.micro();
    const auto elements = static_cast<double>(block_rows_ * round_up(panels_.columns_of(0).size(), micro.lanes));
    return elements * (static_cast<double>(panels_.depth()) / static_cast<double>(micro.products_per_cycle) + 1);
}

Product::Worker::Worker(const Product& product, Addresses operands)
    : product_(product),
      micro_(product.panels_.micro()),
      results_(operands + product.recipe_->input_count),
      scratch_(product.offsets_[End]),
      epilogue_(*product.epilogue_) {
    const auto part = [&](Part name) -> void* { return scratch_.data() + product.offsets_[name]; };
    sums_ = static_cast<uint32_t*>(part(Sums));
    shared_offsets_ = static_cast<uint32_t*>(part(SharedOffsets));
    row_zero_points_ = static_cast<uint32_t*>(part(RowZeroPoints));
    row_sums_ = static_cast<uint32_t*>(part(RowSums));
    corners_ = static_cast<void**>(part(Corners));
    gathered_ = static_cast<uint8_t*>(part(Gathered));
    packed_ = static_cast<uint8_t*>(part(Packed));
    row_sums_[0] = 0;
}

// Whatever fills a row's last word meets zeros in the panel.
void Product::Worker::take_rows(const uint8_t* codes, int64_t stride, int64_t count, ZeroPoints zero_points,
                                int64_t first_row) {
    const int64_t depth = product_.panels_.depth();
    codes_ = {codes, {stride, 1}, product_.left_flip_};
    rows_ = {first_row, first_row + count};
    has_row_sums_ = false;
    has_one_zero_point_ = zero_points.stride == 0;
    for (int64_t row = 0; row < count; ++row) row_zero_points_[row] = code_at(zero_points, row) ^ codes_.flip;

    const bool has_whole_words = depth % kWordBytes == 0 || codes == gathered_;
    const bool reads_in_place = micro_.word_depth == kWordBytes && codes_.flip == 0 && has_whole_words;
    words_ = reads_in_place ? codes : packed_;
    words_stride_ = reads_in_place ? stride : product_.panels_.words() * kWordBytes;
    if (!reads_in_place) micro_.pack_rows(packed_, words_stride_, codes_, count, depth);
}

/// True if all the rows have the same offsets, as with symmetric weights. Otherwise the offsets are in `sums_`.
bool Product::Worker::start_with_offsets(const uint32_t* column_sums, int64_t columns, ZeroPoints zero_points) {
    std::array<uint32_t, kWidestPanel> column_zero_points{};
    uint32_t any = 0;
    for (int64_t column = 0; column < columns; ++column) {
        const uint32_t code = code_at(zero_points, column) ^ product_.right_flip_;
        any |= column_zero_points[column] = (code ^ kTopBit) - kTopBit;
    }
    const int64_t depth = product_.panels_.depth();
    const bool is_shared = has_one_zero_point_ && any == 0;
    if (!is_shared && !std::exchange(has_row_sums_, true)) micro_.sum_rows(row_sums_, codes_, rows_.size(), depth);
    micro_.find_offsets(is_shared ? shared_offsets_ : sums_,
                        {is_shared ? 1 : rows_.size(), row_zero_points_, row_sums_},
                        {round_up(columns, micro_.lanes), column_zero_points.data(), column_sums}, depth);
    return is_shared;
}

void Product::Worker::multiply(const uint8_t* stack, int64_t panel, ZeroPoints zero_points, int64_t first_column) {
    const Panels& panels = product_.panels_;
    const int64_t columns = panels.columns_of(panel).size();
    const int64_t width = round_up(columns, micro_.lanes);
    const auto* const column_sums = reinterpret_cast<const uint32_t*>(stack + panels.bytes_before(panel));
    const bool is_shared = start_with_offsets(column_sums, columns, zero_points);
    Block block{.rows = rows_.size(),
                .width = width,
                .left = words_,
                .left_stride = words_stride_,
                .right = reinterpret_cast<const uint8_t*>(column_sums + width),
                .start = is_shared ? shared_offsets_ : sums_,
                .start_stride = is_shared ? 0 : width,
                .sums = sums_,
                .fetches_ahead = product_.recipe_->weights && panels.depth() * panels.columns() >= kLargeWeights};
    int64_t words_left = panels.words();
    do {
        block.words = std::min(product_.slab_words_, words_left);
        words_left -= block.words;
        block.sums_stride = words_left == 0 ? columns : width;
        micro_.multiply(block);
        block.left += block.words * kWordBytes;
        block.right += block.words * width * micro_.word_depth;
        block.start = sums_;
        block.start_stride = width;
    } while (words_left > 0);
    finish(first_column, columns);
}

void Product::Worker::finish(int64_t first_column, int64_t columns) {
    const std::vector<LoopAxis>& axes = product_.row_axes_;
    for (int64_t row = rows_.first, count = 0; row < rows_.last; row += count) {
        count = std::min(rows_.last - row, axes.back().extent - row % axes.back().extent);
        corners_[0] = sums_ + (row - rows_.first) * columns;
        for (size_t i = 0; i < product_.results_.size(); ++i) {
            const int64_t offset = first_column * product_.column_strides_[i] + offset_along(axes, row, i);
            const auto size = static_cast<int64_t>(size_of(product_.results_[i].dtype));
            corners_[1 + i] = static_cast<std::byte*>(results_[i]) + offset * size;
        }
        epilogue_.run(corners_, count, columns);
    }
}

int64_t offset_along(std::span<const LoopAxis> axes, int64_t index, size_t operand) {
    int64_t offset = 0;
    for (auto axis = axes.rbegin(); index != 0; index /= axis->extent, ++axis) {
        offset += index % axis->extent * axis->strides[operand];
    }
    return offset;
}

}  // namespace onnxweld::integer
