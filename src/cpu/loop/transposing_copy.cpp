#include "cpu/loop/transposing_copy.h"

#include <array>

#include "cpu/loop/tile_grid.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/loop/transposing_copy.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/short_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE {
namespace {

template <class T>
void transpose_tile(const Tile& tile, int64_t from_stride, int64_t to_stride) {
    // Two cache lines of each source row are read at a time, and the result is written along its rows.
    constexpr size_t kRows = 128 / sizeof(T);
    for (size_t row = 0; row < tile.rows; row += kRows) {
        transpose_matrix<false>(static_cast<T*>(tile.addresses[1]) + static_cast<int64_t>(row) * to_stride, to_stride,
                                static_cast<const T*>(tile.addresses[0]) + row, from_stride,
                                static_cast<int64_t>(tile.columns),
                                static_cast<int64_t>(std::min(kRows, tile.rows - row)));
    }
}

/// For a result of a few dense columns, as in a shuffle of channels. The last vector may overlap the one before.
template <size_t kColumns>
void interleave_tile(const Tile& tile, int64_t from_stride, int64_t /*to_stride*/) {
    const Tag<uint32_t> tag;
    const auto* const from = static_cast<const uint32_t*>(tile.addresses[0]);
    auto* const to = static_cast<uint32_t*>(tile.addresses[1]);
    const size_t rows = tile.rows;
    for (size_t i = 0; rows < kLanes<uint32_t> && i < rows * kColumns; ++i)
        to[i] = from[static_cast<int64_t>(i % kColumns) * from_stride + static_cast<int64_t>(i / kColumns)];
    for (size_t next = 0; rows >= kLanes<uint32_t> && next < rows; next += kLanes<uint32_t>) {
        const size_t row = std::min(next, rows - kLanes<uint32_t>);
        const auto column = [&](int64_t i) HWY_ATTR { return hn::LoadU(tag, from + i * from_stride + row); };
        uint32_t* const at = to + row * kColumns;
        if constexpr (kColumns == 2) hn::StoreInterleaved2(column(0), column(1), tag, at);
        if constexpr (kColumns == 3) hn::StoreInterleaved3(column(0), column(1), column(2), tag, at);
        if constexpr (kColumns == 4) hn::StoreInterleaved4(column(0), column(1), column(2), column(3), tag, at);
    }
}

}  // namespace

auto find_transpose(size_t size, int64_t columns) -> void (*)(const Tile&, int64_t, int64_t) {
    if (columns <= 4)
        return columns == 2 ? &interleave_tile<2> : columns == 3 ? &interleave_tile<3> : &interleave_tile<4>;
    return size == 4 ? &transpose_tile<uint32_t> : &transpose_tile<uint64_t>;
}

}  // namespace onnxweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxweld {

HWY_EXPORT(find_transpose);

std::optional<Task> transposing_copy(std::vector<LoopAxis> axes, std::span<const Operand> operands) {
    constexpr int64_t kLeastSide = 8;
    constexpr int64_t kTileElements = 1 << 15;
    constexpr int64_t kTileColumns = 1024;
    const size_t size = size_of(operands[0].dtype);
    if ((size != 4 && size != 8) || axes.size() < 2 || operands[0].shape.count() == 0) return std::nullopt;
    if (axes.back().strides[1] != 1 || !turn_for_transpose(axes)) return std::nullopt;
    const LoopAxis& rows = axes.end()[-2];
    const LoopAxis& columns = axes.back();
    const bool interleaves =
        size == 4 && columns.extent >= 2 && columns.extent <= 4 && rows.strides[1] == columns.extent;
    if (rows.extent < kLeastSide || (columns.extent < kLeastSide && !interleaves)) return std::nullopt;
    const int64_t width = std::min(columns.extent, kTileColumns);
    const int64_t height = std::min(rows.extent, round_up<int64_t>(kTileElements / width, 32));
    settle_simd_target();
    return Task{[grid = TileGrid(axes, operands, height, width, [](const LoopAxis& /*axis*/) { return true; }),
                 transpose = HWY_DYNAMIC_DISPATCH(find_transpose)(size, columns.extent),
                 from_stride = columns.strides[0], to_stride = rows.strides[1], width,
                 height](const Context& context, Addresses addresses) {
        context.parallel_for(
            grid.counts().count(), static_cast<double>(width * height) / 2, [&](int64_t first, int64_t last) {
                std::array<void*, 2> corners{};
                Tile tile{corners.data(), static_cast<size_t>(height), static_cast<size_t>(width)};
                Shape index = index_at(first, grid.counts());
                for (int64_t position = first; position < last; ++position, advance(index, grid.counts())) {
                    grid.place(tile, addresses, index);
                    transpose(tile, from_stride, to_stride);
                }
            });
    }};
}

}  // namespace onnxweld
#endif
