// Widened weights times int8 activations on AMX. It reads what the VNNI micro-kernel does, and gives the same bits.
//
// Four tiles sum one span of 16 rows by a panel. Tiles cannot be scaled, so they are stored, and vectors scale those
// sums while the tiles work on the next span.
#include <immintrin.h>

#include "cpu/gemm/narrow/micro_kernels.h"
#include "cpu/gemm/x86/tiles.h"

namespace onnxweld::gemm::narrow {
namespace {

using namespace amx;

constexpr int kVectors = 4;
constexpr int64_t kWidth = kVectors * kSide;

// Tiles 0 to 3 hold the sums, and the two from kRightTile take turns.
constexpr int kLeftTile = 4;
constexpr int kRightTile = 6;

using Sums = std::array<int32_t, kSide * kWidth>;

/// One span of some rows of A, from its headers on, and the block of weights that goes with it.
struct Span {
    const std::byte* rows;
    int64_t stride;
    const std::byte* block;
};

template <int... kColumnTiles>
void sum_in_tiles(const Span& span, int64_t depth, Sums& sums, std::integer_sequence<int, kColumnTiles...> /*tiles*/) {
    const auto add = [&]<int kTile>(int64_t k, std::integral_constant<int, kTile>) {
        constexpr int kRight = kRightTile + kTile % 2;
        if (k == 0) asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
        load_tile<kRight>(span.block + k * kWidth + kTile * int64_t{kTileRowBytes}, kWidth * kWordBytes);
        asm volatile("tdpbsud %%tmm%c0, %%tmm%c1, %%tmm%c2" : : "i"(kRight), "i"(kLeftTile), "i"(kTile));
    };
    for (int64_t k = 0; k < depth; k += kTileRowBytes) {
        load_tile<kLeftTile>(span.rows + sizeof(SpanHeader) + k, span.stride);
        (add(k, std::integral_constant<int, kColumnTiles>()), ...);
    }
    (store_tile<kColumnTiles>(sums.data() + kColumnTiles * kSide, kWidth), ...);
}

/// Stores `addend` plus the scaled sums, for the tile's columns and `rows` rows.
[[gnu::target("avx512f")]] void add_scaled(const Tile& tile, const Span& span, const Sums& sums, int64_t rows,
                                           Addend addend, float* results) {
    const Format& format = *static_cast<const Blocks*>(tile.b.data)->format;
    for (int64_t column = 0; column < tile.b.columns; column += kSide) {
        const auto lanes = static_cast<__mmask16>((1U << std::min(kSide, tile.b.columns - column)) - 1);
        const __m512 scales = _mm512_loadu_ps(reinterpret_cast<const float*>(span.block + format.scales_at()) + column);
        const auto* const own = reinterpret_cast<const __m128i*>(span.block + format.zero_points_at() + column);
        const bool has_zero_points = format.zero_points != DType::Undefined;
        const __m512i zero_points =
            has_zero_points ? _mm512_maskz_cvtepu8_epi32(lanes, _mm_loadu_si128(own)) : __m512i{};
        for (int64_t row = 0; row < rows; ++row) {
            const auto& header = *reinterpret_cast<const SpanHeader*>(span.rows + row * span.stride);
            __m512i offsets = _mm512_set1_epi32(header.offset);
            if (has_zero_points) offsets = _mm512_mullo_epi32(offsets, zero_points);
            const __m512i whole = _mm512_add_epi32(_mm512_loadu_si512(&sums[row * kWidth + column]), offsets);
            const auto* const before = static_cast<const float*>(addend.data);
            const __m512 total =
                before == nullptr ? __m512{} : _mm512_maskz_loadu_ps(lanes, before + row * addend.stride + column);
            const __m512 scaled = _mm512_maskz_cvtepi32_ps(lanes, whole) * _mm512_set1_ps(header.scale);
            _mm512_mask_storeu_ps(results + row * tile.c.stride + column, lanes,
                                  _mm512_fmadd_ps(scaled, scales, total));
        }
    }
}

void multiply(const Tile& tile) {
    const Blocks& blocks = *static_cast<const Blocks*>(tile.b.data);
    const int64_t depth = blocks.format->block_size;
    const int64_t spans = tile.b.depth / depth;
    const int64_t span_bytes = depth + static_cast<int64_t>(sizeof(SpanHeader));
    const int64_t stride = tile.a.strides.row;
    LightPrefetcher prefetcher(tile.prefetch, {}, divide_up(tile.rows, kSide) * spans * kSide, false);
    alignas(kCacheLine) std::array<Sums, 2> sums;
    configure_tiles();
    for (int64_t row = 0; row < tile.rows; row += kSide) {
        const auto* const rows = static_cast<const std::byte*>(tile.a.data) + row * stride;
        const auto span = [&](int64_t i) {
            return Span{rows + (tile.a.first_column / depth + i) * span_bytes, stride,
                        blocks.first + i * blocks.format->block_bytes()};
        };
        const auto sum = [&](int64_t i) {
            sum_in_tiles(span(i), depth, sums[i % 2], std::make_integer_sequence<int, kVectors>());
        };
        float* const results = static_cast<float*>(tile.c.data) + row * tile.c.stride;
        Addend addend = tile.addend;
        if (addend.data != nullptr) addend.data = static_cast<const float*>(addend.data) + row * addend.stride;
        sum(0);
        for (int64_t i = 0; i < spans; ++i, addend = {results, tile.c.stride}) {
            if (i + 1 < spans) sum(i + 1);
            for (int64_t step = 0; step < kSide; ++step) prefetcher.step();
            add_scaled(tile, span(i), sums[i % 2], std::min(kSide, tile.rows - row), addend, results);
        }
    }
}

}  // namespace

const MicroKernel kAmx{.a_bytes = 1,
                       .b_bytes = 1,
                       .c_bytes = sizeof(float),
                       .lanes = kSide,
                       .panel_width = kWidth,
                       .register_rows = kSide,
                       .k_block = 3 * kLargestBlock,
                       .k_step = 1,
                       .products_per_cycle = 256,
                       .multiply = &multiply};

}  // namespace onnxweld::gemm::narrow
