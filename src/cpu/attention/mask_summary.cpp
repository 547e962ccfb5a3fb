#include "cpu/attention/mask_summary.h"

#include <cmath>

namespace onnxweld::attention {

MaskReader::MaskReader(const gemm::Matrix& given, std::array<float, 2> values, int64_t most_elements)
    : layout(given),
      values_(values),
      converted_(given.dtype == DType::Bool ? static_cast<size_t>(most_elements) * sizeof(float) + kAlignment : 0) {}

gemm::Rows MaskReader::read(const std::byte* corner, int64_t queries, int64_t keys) const {
    if (layout.dtype != DType::Bool) return {corner, layout.strides};
    const auto [row_step, key_step] = layout.strides;
    const auto [if_false, if_true] = values_;
    for (int64_t query = 0; query < (row_step == 0 ? 1 : queries); ++query) {
        const std::byte* const from = corner + query * row_step;
        float* __restrict const to = converted_.data<float>() + query * keys;
        for (int64_t key = 0; key < keys; ++key) to[key] = from[key * key_step] != std::byte{0} ? if_true : if_false;
    }
    return {converted_.data(), {row_step == 0 ? 0 : keys, 1}};
}

Range MaskReader::range_of(const InnerLoops& inner, const std::byte* first, int64_t count) const {
    if (layout.dtype != DType::Bool) return inner.range_of(reinterpret_cast<const float*>(first), count);
    uint8_t least = 1;
    uint8_t most = 0;
    for (int64_t i = 0; i < count; ++i) {
        least = std::min(least, static_cast<uint8_t>(first[i]));
        most = std::max(most, static_cast<uint8_t>(first[i]));
    }
    const float a = values_[least];
    const float b = values_[most != 0 ? 1 : 0];
    constexpr float kEndless = std::numeric_limits<float>::infinity();
    return std::isunordered(a, b) ? Range{-kEndless, kEndless} : Range{std::min(a, b), std::max(a, b)};
}

MaskSummary::MaskSummary(const InnerLoops& inner, const MaskReader& reader, int64_t tile_queries, int64_t tile_keys)
    : inner_(inner),
      reader_(reader),
      layout_(reader.layout),
      tile_queries_(tile_queries),
      tile_keys_(tile_keys),
      across_(divide_up(layout_.columns, tile_keys)),
      down_(layout_.strides.row == 0 ? 1 : divide_up(layout_.rows, tile_queries)),
      tiles_(static_cast<size_t>(across_ * down_) * sizeof(Tile)),
      sources_(static_cast<size_t>(down_) * sizeof(const std::byte*)),
      maxima_(static_cast<size_t>(across_) * sizeof(float)) {
    std::fill_n(sources_.data<const std::byte*>(), down_, nullptr);
}

const MaskSummary::Tile* MaskSummary::tiles_of(const std::byte* mask, int64_t first_query) {
    const bool is_by_key = layout_.strides.row == 0;
    const int64_t row = is_by_key ? 0 : first_query / tile_queries_;
    Tile* const tiles = tiles_.data<Tile>() + row * across_;
    if (std::exchange(sources_.data<const std::byte*>()[row], mask) != mask) {
        summarise(tiles, mask, {first_query, std::min(first_query + (is_by_key ? 1 : tile_queries_), layout_.rows)});
    }
    return tiles;
}

void MaskSummary::summarise(Tile* tiles, const std::byte* mask, Interval queries) const {
    const bool is_dense = layout_.strides.column == 1;
    std::fill_n(tiles, across_, is_dense ? Tile{std::numeric_limits<float>::infinity(), true} : Tile{0, false});
    auto* const maxima = maxima_.data<float>();
    for (int64_t query = queries.first; is_dense && query < queries.last; ++query) {
        for (int64_t i = 0, key = 0; i < across_; ++i, key += tile_keys_) {
            const int64_t count = std::min(tile_keys_, layout_.columns - key);
            const int64_t offset = (query * layout_.strides.row + key) * static_cast<int64_t>(size_of(layout_.dtype));
            const Range range = reader_.range_of(inner_, mask + offset, count);
            maxima[i] = range.most;
            tiles[i].is_zero &= range.least == 0 && range.most == 0;
        }
        const float most = *std::max_element(maxima, maxima + across_);
        for (int64_t i = 0; i < across_; ++i) {
            tiles[i].shortfall = std::isfinite(most) ? std::min(tiles[i].shortfall, most - maxima[i]) : 0;
        }
    }
}

}  // namespace onnxweld::attention
