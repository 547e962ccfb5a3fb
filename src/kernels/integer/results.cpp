#include "kernels/integer/results.h"

namespace onnxweld::integer {
namespace {

LoopProgram plain_store() {
    LoopProgram program;
    program.store(program.load(DType::Int32, Level::Full));
    return program;
}

}  // namespace

Recipe::Recipe(size_t inputs, std::shared_ptr<const Weights> packed, std::optional<LoopProgram> program)
    : input_count(inputs),
      weights(std::move(packed)),
      micro(weights ? *weights->micro : best_micro()),
      epilogue(std::move(program).value_or(plain_store())) {}

Results::Results(std::shared_ptr<const Recipe> recipe, std::span<const Operand> operands, size_t column_axis,
                 int64_t rows, int64_t columns)
    : recipe_(std::move(recipe)) {
    std::vector<Operand> results(operands.begin() + static_cast<ptrdiff_t>(recipe_->input_count), operands.end());
    for (Operand& result : results) {
        column_strides_.push_back(result.strides[column_axis]);
        element_sizes_.push_back(static_cast<int64_t>(size_of(result.dtype)));
        result.shape[column_axis] = 1;
    }
    row_axes_ = axes_of(results, 0);
    collapse(row_axes_);
    if (row_axes_.empty()) row_axes_.push_back({1, false, std::vector<int64_t>(results.size())});

    const LoopAxis& line = row_axes_.back();
    emitter::TileGeometry blocks{std::min(rows, line.extent), columns, {{columns, 1}}};
    blocks.cuts_columns = operands.back().shape[column_axis] % columns != 0;
    for (size_t i = 0; i < results.size(); ++i) blocks.strides.push_back({line.strides[i], column_strides_[i]});
    epilogue_.emplace(recipe_->epilogue, blocks);
}

Results::Writer::Writer(const Results& results, Addresses operands)
    : results_(results),
      operands_(operands + results.recipe_->input_count),
      corners_((1 + results.element_sizes_.size()) * sizeof(void*)),
      epilogue_(*results.epilogue_) {}

void Results::Writer::write(uint32_t* sums, Interval rows, Interval columns) {
    const std::vector<LoopAxis>& axes = results_.row_axes_;
    const int64_t line = axes.back().extent;
    auto* const corners = corners_.data<void*>();
    for (int64_t row = rows.first, count = 0; row < rows.last; row += count) {
        count = rows.last <= line ? rows.last - row : std::min(rows.last - row, line - row % line);
        corners[0] = sums + (row - rows.first) * columns.size();
        for (size_t i = 0; i < results_.element_sizes_.size(); ++i) {
            const int64_t offset = columns.first * results_.column_strides_[i] + offset_along(axes, row, i);
            corners[1 + i] = static_cast<std::byte*>(operands_[i]) + offset * results_.element_sizes_[i];
        }
        epilogue_.run(corners, count, columns.size());
    }
}

}  // namespace onnxweld::integer
