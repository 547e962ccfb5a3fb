// AMX, which multiplies tiles of 16 rows x 16 words x 16 columns in one instruction. It reads the words and panels of
// the AVX-512 micro-kernels as they lie, and leaves to those whatever does not fill a tile.
#include "cpu/gemm/bfloat16.h"
#include "cpu/gemm/int8/micro_kernel.h"
#include "cpu/gemm/x86/tiles.h"

namespace onnxweld::gemm {
namespace {

using namespace amx;

// Tiles 0 to 3 hold 2 x 2 sums.
constexpr int kLeftTile = 4;
constexpr int kRightTile = 6;

/// `T` is uint8_t for int8, and uint16_t for bfloat16.
template <class T, int kDown, int kAcross>
void add_products() {
    constexpr int kRight = kRightTile + kAcross;
    constexpr int kLeft = kLeftTile + kDown;
    constexpr int kSums = 2 * kDown + kAcross;
    if constexpr (sizeof(T) == 1) {
        asm volatile("tdpbusd %%tmm%c0, %%tmm%c1, %%tmm%c2" : : "i"(kRight), "i"(kLeft), "i"(kSums));
    } else {
        asm volatile("tdpbf16ps %%tmm%c0, %%tmm%c1, %%tmm%c2" : : "i"(kRight), "i"(kLeft), "i"(kSums));
    }
}

template <class T>
constexpr int64_t kWordDepth = kWordBytes / sizeof(T);

/// The values in a row of a tile.
template <class T>
constexpr int64_t kTileDepth = kSide * kWordDepth<T>;

/// One or two tiles of sums each way stay in registers while the depth is walked.
template <class T, bool kIsTall, bool kIsWide>
void multiply_tiles(const Tile& tile, int64_t row, int64_t column, const std::byte*& ahead, int64_t fetched) {
    const int64_t start_stride = tile.addend.stride;
    const uint32_t* const start = static_cast<const uint32_t*>(tile.addend.data) + row * start_stride + column;
    load_tile<0>(start, start_stride);
    if constexpr (kIsWide) load_tile<1>(start + kSide, start_stride);
    if constexpr (kIsTall) load_tile<2>(start + kSide * start_stride, start_stride);
    if constexpr (kIsTall && kIsWide) load_tile<3>(start + kSide * start_stride + kSide, start_stride);

    const int64_t left_stride = tile.a.strides.row;
    const int64_t right_stride = tile.b.stride * kWordDepth<T>;
    const T* left = static_cast<const T*>(tile.a.data) + row * left_stride;
    const T* right = static_cast<const T*>(tile.b.data) + column * kWordDepth<T>;
    for (int64_t step = tile.b.depth / kTileDepth<T>; step > 0;
         --step, left += kTileDepth<T>, right += kSide * right_stride) {
        load_tile<kLeftTile>(left, left_stride);
        load_tile<kRightTile>(right, right_stride);
        add_products<T, 0, 0>();
        if constexpr (kIsWide) {
            load_tile<kRightTile + 1>(right + kTileDepth<T>, right_stride);
            add_products<T, 0, 1>();
        }
        if constexpr (kIsTall) {
            load_tile<kLeftTile + 1>(left + kSide * left_stride, left_stride);
            add_products<T, 1, 0>();
        }
        if constexpr (kIsTall && kIsWide) add_products<T, 1, 1>();
        for (int64_t byte = 0; byte < fetched; byte += kCacheLine) __builtin_prefetch(ahead + byte, 0, 2);
        ahead += fetched;
    }

    uint32_t* const sums = static_cast<uint32_t*>(tile.c.data) + row * tile.c.stride + column;
    store_tile<0>(sums, tile.c.stride);
    if constexpr (kIsWide) store_tile<1>(sums + kSide, tile.c.stride);
    if constexpr (kIsTall) store_tile<2>(sums + kSide * tile.c.stride, tile.c.stride);
    if constexpr (kIsTall && kIsWide) store_tile<3>(sums + kSide * tile.c.stride + kSide, tile.c.stride);
}

template <class T, bool kIsTall>
void multiply_rows(const Tile& tile, int64_t row, const std::byte*& ahead) {
    const int64_t width = tile.b.stride;
    const int64_t fetched =
        tile.prefetch_share(2 * kSide, tile.b.depth / kWordDepth<T>) * kSide / (width > 2 * kSide ? 2 : 1);
    int64_t column = 0;
    for (; column + kSide < width; column += 2 * kSide)
        multiply_tiles<T, kIsTall, true>(tile, row, column, ahead, fetched);
    if (column < width) multiply_tiles<T, kIsTall, false>(tile, row, column, ahead, fetched);
}

/// The tile must have an addend.
template <class T>
void multiply(const Tile& tile, const MicroKernel& in_vectors) {
    const int64_t rows = tile.rows / kSide * kSide;
    const int64_t depth = tile.b.depth / kTileDepth<T> * kTileDepth<T>;
    // Tiles store whole vectors.
    if (rows == 0 || depth == 0 || tile.b.columns < tile.b.stride) return in_vectors.multiply(tile);

    configure_tiles();
    const std::byte* ahead = tile.prefetch.data();
    int64_t row = 0;
    for (; row + kSide < rows; row += 2 * kSide) multiply_rows<T, true>(tile, row, ahead);
    if (row < rows) multiply_rows<T, false>(tile, row, ahead);

    const auto* const a = static_cast<const T*>(tile.a.data);
    if (depth < tile.b.depth) {
        const Panel deeper{static_cast<const T*>(tile.b.data) + depth * tile.b.stride, tile.b.stride,
                           tile.b.depth - depth, tile.b.columns};
        in_vectors.multiply({rows, {a + depth, tile.a.strides}, deeper, {tile.c.data, tile.c.stride}, tile.c});
    }
    if (rows < tile.rows) {
        const Addend lower{static_cast<const uint32_t*>(tile.addend.data) + rows * tile.addend.stride,
                           tile.addend.stride};
        in_vectors.multiply({tile.rows - rows,
                             {a + rows * tile.a.strides.row, tile.a.strides},
                             tile.b,
                             lower,
                             tile.c.from(rows, 0, sizeof(uint32_t))});
    }
}

template <class Micro>
Micro with_tiles(Micro micro, void (*multiply_in_tiles)(const Tile&)) {
    micro.register_rows = 2 * kSide;
    micro.products_per_cycle = 128 * micro.k_step;
    micro.takes_runs = false;
    micro.multiply = multiply_in_tiles;
    return micro;
}

}  // namespace

const int8::MicroKernel int8::kAmx = [] {
    MicroKernel micro = with_tiles(kAvx512Vnni, [](const Tile& tile) { multiply<uint8_t>(tile, kAvx512Vnni); });
    micro.name = "amx";
    return micro;
}();

const MicroKernel bfloat16::kAmx =
    with_tiles(kAvx512, [](const Tile& tile) { multiply<uint16_t>(with_addend(tile), kAvx512); });

}  // namespace onnxweld::gemm
