#include "cpu/attention/inputs.h"

#include "cpu/coin_flips.h"
#include "cpu/gemm/gemm.h"

namespace onnxweld::attention {
namespace {

/// Turns a piece of queries x keys so that it lies as the scores do.
void pack_as_scores(float* panel, gemm::Rows piece, const ScoreTile& tile) {
    gemm::float_micro_kernel(DType::Float32)
        .pack(panel,
              {{}, piece.data, tile.keys.size(), tile.queries.size(), {piece.strides.column, piece.strides.row}});
}

gemm::Rows read(const MaskReader& reader, const gemm::MatrixStack& layout, const ScoreTile& tile) {
    return reader.read(layout.at(reader.layout.data, tile.matrix, tile.queries.first, tile.keys.first),
                       tile.queries.size(), tile.keys.size());
}

}  // namespace

gemm::MatrixStack broadcast_stack(const Operand& operand, const Shape& result) {
    const Shape strides = broadcast_operand(operand, result).strides;
    gemm::MatrixStack stack{operand.dtype, {}, {strides.end()[-2], strides.back()}};
    for (size_t axis = 0; axis + 2 < result.size(); ++axis) stack.batch.push_back(result[axis], strides[axis]);
    return stack;
}

gemm::Results results_of(std::span<const Operand> arrays, gemm::SharedEpilogue epilogue) {
    const AxisSet columns = AxisSet{1} << (arrays.back().shape.size() - 1);
    return {std::move(epilogue), arrays, columns >> 1, columns};
}

Inputs::Inputs(std::span<const Operand> operands, const Shape& result) : stacks_(operands.size()) {
    const bool is_seeded = operands.size() > kSeed && operands[kSeed].dtype != DType::Undefined;
    for (size_t i = 0; i < operands.size(); ++i) {
        Operand input = operands[i];
        if (input.dtype == DType::Undefined) continue;
        if (i == kKept && is_seeded) {
            input.strides = dense_strides(input.shape);
            if (!input.shape.empty()) flips_in_row_ = input.shape.back();
        }
        stacks_[i] = broadcast_stack(input, result);
    }
}

Sizes::Sizes(std::span<const Operand> operands, const Shape& result)
    : inputs(operands, result),
      queries(result.end()[-2]),
      keys(operands[kValues].shape.end()[-2]),
      depth(operands[kQueries].shape.back()),
      channels(result.back()),
      matrices(inputs[kQueries].batch.extents.count()) {}

ScoreBlock TiledProblem::block_of(float* products, int64_t key_count, int64_t width, float* slopes) const {
    if (settings.cap == 0) return {products, key_count, settings.scale};
    inner.cap(products, slopes, settings.scale, key_count * width);
    return {products, key_count, settings.cap};
}

MaskTiles::MaskTiles(const TiledProblem& problem, Addresses operands, int64_t most_queries, int64_t most_keys,
                     int64_t summary_keys)
    : replaces_(problem.settings.mask_replaces),
      layout_(problem.inputs[kMask]),
      reader_({layout_.dtype, operands[kMask], problem.queries, problem.keys, layout_.strides},
              problem.settings.mask_values, most_queries * most_keys),
      summary_(inner_loops(), reader_, most_queries, summary_keys),
      panel_(bytes_of(DType::Float32, {most_keys, most_queries})) {}

void MaskTiles::load(const ScoreTile& tile, ScoreBlock& block) const {
    const gemm::Rows piece = read(reader_, layout_, tile);
    block.mask_replaces = replaces_;
    block.mask_is_by_key = piece.strides.row == 0 && piece.strides.column == 1;
    block.mask = block.mask_is_by_key ? static_cast<const float*>(piece.data) : panel_.data<float>();
    if (!block.mask_is_by_key) pack_as_scores(panel_.data<float>(), piece, tile);
}

DropoutTiles::DropoutTiles(const TiledProblem& problem, Addresses operands, int64_t most_scores)
    : gain_(problem.settings.gain),
      chance_(problem.settings.chance),
      inputs_(problem.inputs),
      operands_(operands),
      reader_({inputs_[kKept].dtype, operands[kKept], 0, 0, inputs_[kKept].strides}, {0, 1},
              inputs_.has(kSeed) ? 0 : most_scores),
      factors_(bytes_of(DType::Float32, {most_scores})) {}

void DropoutTiles::load(const ScoreTile& tile) {
    const int64_t width = gemm::float_micro_kernel(DType::Float32).padded(tile.queries.size());
    const gemm::MatrixStack& layout = inputs_[kKept];
    count_ = width * tile.keys.size();
    if (!inputs_.has(kSeed)) return pack_as_scores(factors_.data<float>(), read(reader_, layout, tile), tile);
    const auto [row_stride, key_step] = layout.strides;
    const int64_t row = inputs_.row_of_flips(tile.matrix, tile.queries.first);
    CoinFlips(*static_cast<const double*>(operands_[kSeed]), chance_)
        .fill_transposed({row, row_stride == 0 ? 0 : 1, width, tile.keys.first * key_step, key_step, tile.keys.size()},
                         factors_.data<float>());
}

}  // namespace onnxweld::attention
