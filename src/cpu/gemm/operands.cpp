#include "cpu/gemm/operands.h"

namespace onnxweld::gemm {
namespace {

// Each lane of a dot product then sums no more terms in a row than a lane of an ordinary K block does.
constexpr int64_t kDotKBlock = 1024;

Panel column_major_panel(const void* data, int64_t stride, int64_t depth, int64_t columns) {
    return {data, stride, std::min(kDotKBlock, depth), columns, true};
}

}  // namespace

CopiedLeft::CopiedLeft(const MicroKernel& micro, LeftOperand& source, int64_t depth, int64_t most_rows)
    : micro_(micro),
      source_(source),
      depth_(depth),
      copy_(static_cast<size_t>(micro.padded(most_rows) * micro.column_bytes(depth))) {}

Rows CopiedLeft::rows(const Block& block) {
    const Rows given = source_.rows(block);
    micro_.pack(copy_.data(), {{}, given.data, depth_, block.rows.size(), {given.strides.column, given.strides.row}});
    return {copy_.data(), {1, micro_.padded(block.rows.size())}};
}

GatheredLeft::GatheredLeft(DType dtype, LeftOperand& source, int64_t depth, int64_t most_rows)
    : gather_(gather_function(dtype)),
      source_(source),
      depth_(depth),
      copy_(bytes_of(dtype, {most_rows, depth}) + kAlignment) {}

Rows GatheredLeft::rows(const Block& block) {
    const Rows given = source_.rows(block);
    gather_(copy_.data(), given.data, block.rows.size(), depth_, given.strides);
    return {copy_.data(), {depth_, 1}};
}

Panel PackedRight::panel(int64_t matrix, Interval columns, int64_t k) {
    const int64_t rest = options_.depth.size() - k;
    const int64_t wide = packed_.columns() - options_.narrow_columns;
    if (columns.first >= wide) {
        return column_major_panel(packed_.narrow() + k * packed_.micro().b_bytes, packed_.depth(), rest,
                                  columns.size());
    }
    const int64_t width = packed_.width_at(columns.first);
    const int64_t count = std::min({width, columns.size(), wide - columns.first});
    // Only a full panel has a GEMV kernel, which takes several whole K blocks at once.
    const int64_t k_block = packed_.micro().k_block_for(options_.depth.size());
    const bool takes_several = options_.k_blocks_at_once > 1 && count == packed_.micro().panel_width && rest > k_block;
    const int64_t k_blocks = takes_several ? std::min(options_.k_blocks_at_once, rest / k_block) : 1;
    Panel panel{packed_.at(options_.depth.first + k, columns.first, options_.numbering.offset(matrix)), width,
                std::min(k_blocks * k_block, rest), count};
    panel.is_streamed = options_.streams;
    if (is_large_) panel.prefetch_next(packed_.micro().b_bytes);
    return panel;
}

StridedRight::StridedRight(const MicroKernel& micro, const Options& options, const void* data)
    : micro_(micro),
      options_(options),
      data_(data),
      packed_(static_cast<size_t>(micro.panel_width * micro.b_bytes *
                                  (options.packing == Packing::WholePanel ? options.depth : options.k_block))) {}

Panel StridedRight::panel(int64_t matrix, Interval columns, int64_t k) {
    const auto& [layout, depth, k_block, packing, first_narrow, prefetch_distance] = options_;
    const std::byte* const from = layout.at(data_, matrix, k, columns.first);
    // Dense columns are read side by side, a little of each, which no processor's own prefetcher follows.
    const auto with_ahead = [&, distance = prefetch_distance * micro_.b_bytes](Panel panel) {
        if (distance == 0) return panel;
        const std::byte* const first = options_.layout.at(data_, matrix, 0, columns.first);
        const int64_t bytes_per_row = panel.columns * micro_.b_bytes;
        panel.ahead = {first + distance + k * bytes_per_row, static_cast<size_t>(panel.depth * bytes_per_row)};
        return panel;
    };
    if (columns.first >= first_narrow)
        return with_ahead(column_major_panel(from, layout.strides.column, depth - k, columns.size()));
    const int64_t count = std::min({micro_.panel_width, columns.size(), first_narrow - columns.first});
    const int64_t width = micro_.padded(count);
    if (packing == Packing::Never || packing == Packing::LastRow) {
        // A row that ends within a vector is read on into the next row, which the last does not have.
        const bool is_safe = packing == Packing::Never || count == width;
        const int64_t in_place = is_safe ? depth : layout.strides.row >= width - count ? depth - 1 : 0;
        if (k < in_place) return {from, layout.strides.row, std::min(k_block, in_place - k), count};
    }
    const int64_t rows = std::min(k_block, depth - k);
    if (packing != Packing::WholePanel) {
        micro_.pack(packed_.data(), {layout.dtype, from, rows, count, layout.strides});
        return with_ahead({packed_.data(), width, rows, count});
    }
    if (const std::pair<const void*, int64_t> source(from, count); k == 0 && std::exchange(kept_, source) != source) {
        micro_.pack(packed_.data(), {layout.dtype, from, depth, count, layout.strides});
    }
    return {packed_.data() + k * width * micro_.b_bytes, width, rows, count};
}

}  // namespace onnxweld::gemm
