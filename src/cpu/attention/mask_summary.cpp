#include "cpu/attention/mask_summary.h"

#include <cmath>

namespace onnxweld::attention {
namespace {

/// Takes a row into the least and the greatest byte of each column. Returns its own.
std::pair<uint8_t, uint8_t> fold_row(const uint8_t* __restrict row, int64_t count, uint8_t* __restrict least,
                                     uint8_t* __restrict most) {
    uint8_t own_least = 1;
    uint8_t own_most = 0;
    for (int64_t i = 0; i < count; ++i) {
        const uint8_t flag = row[i];
        least[i] = least[i] < flag ? least[i] : flag;  // With std::min, GCC 12 does not vectorise the loop.
        most[i] = most[i] > flag ? most[i] : flag;
        own_least = own_least < flag ? own_least : flag;
        own_most = own_most > flag ? own_most : flag;
    }
    return {own_least, own_most};
}

}  // namespace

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

Range MaskReader::range_of(uint8_t least, uint8_t most) const {
    const float a = values_[least != 0 ? 1 : 0];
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
    if (layout_.strides.column != 1) {
        std::fill_n(tiles, across_, Tile{0, layout_.strides.column == 0 && are_rows_zero(mask, queries)});
    } else if (layout_.dtype == DType::Bool) {
        summarise_flags(tiles, mask, queries);
    } else {
        summarise_floats(tiles, mask, queries);
    }
}

// A model that is given no mask may still make one, by stretching a constant.
bool MaskSummary::are_rows_zero(const std::byte* mask, Interval queries) const {
    const int64_t row_bytes = layout_.strides.row * static_cast<int64_t>(size_of(layout_.dtype));
    const gemm::Rows values = reader_.read(mask + queries.first * row_bytes, queries.size(), 1);
    for (int64_t query = 0; query < queries.size(); ++query) {
        if (static_cast<const float*>(values.data)[query * values.strides.row] != 0) return false;
    }
    return true;
}

void MaskSummary::summarise_floats(Tile* tiles, const std::byte* mask, Interval queries) const {
    std::fill_n(tiles, across_, Tile{std::numeric_limits<float>::infinity(), true});
    auto* const maxima = maxima_.data<float>();
    for (int64_t query = queries.first; query < queries.last; ++query) {
        const float* const row = reinterpret_cast<const float*>(mask) + query * layout_.strides.row;
        for (int64_t i = 0, key = 0; i < across_; ++i, key += tile_keys_) {
            const Range range = inner_.range_of(row + key, std::min(tile_keys_, layout_.columns - key));
            maxima[i] = range.most;
            tiles[i].is_zero &= range.least == 0 && range.most == 0;
        }
        const float most = *std::max_element(maxima, maxima + across_);
        for (int64_t i = 0; i < across_; ++i) {
            tiles[i].shortfall = std::isfinite(most) ? std::min(tiles[i].shortfall, most - maxima[i]) : 0;
        }
    }
}

// With only two values, nothing is lost by folding all the queries into one row first.
void MaskSummary::summarise_flags(Tile* tiles, const std::byte* mask, Interval queries) const {
    const int64_t keys = layout_.columns;
    const Scratch memory(2 * static_cast<size_t>(keys));
    uint8_t* const least = memory.data<uint8_t>();
    uint8_t* const most = least + keys;
    std::fill_n(least, keys, 1);
    std::fill_n(most, keys, 0);
    float lowest_peak = std::numeric_limits<float>::infinity();
    for (int64_t query = queries.first; query < queries.last; ++query) {
        const uint8_t* const row = reinterpret_cast<const uint8_t*>(mask) + query * layout_.strides.row;
        const auto [row_least, row_most] = fold_row(row, keys, least, most);
        const float peak = reader_.range_of(row_least, row_most).most;
        lowest_peak = std::isfinite(peak) ? std::min(lowest_peak, peak) : -std::numeric_limits<float>::infinity();
    }
    for (int64_t i = 0, key = 0; i < across_; ++i, key += tile_keys_) {
        const auto count = static_cast<size_t>(std::min(tile_keys_, keys - key));
        const Range range = reader_.range_of(std::ranges::min(std::span(least + key, count)),
                                             std::ranges::max(std::span(most + key, count)));
        tiles[i] = {std::isfinite(lowest_peak) ? lowest_peak - range.most : 0, range.least == 0 && range.most == 0};
    }
}

}  // namespace onnxweld::attention
