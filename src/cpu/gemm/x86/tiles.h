// AMX's registers, each a tile of 16 rows x 16 words.
#pragma once

#include <array>

#include "cpu/gemm/micro_kernel.h"

namespace onnxweld::gemm::amx {

constexpr int64_t kSide = 16;
constexpr int64_t kCacheLine = 64;
constexpr uint16_t kTileRowBytes = kSide * kWordBytes;
constexpr int kTiles = 8;

/// Every tile at its full size. Other libraries choose the same, and some take it to stay once they have loaded it.
struct alignas(kCacheLine) TileShapes {
    uint8_t palette = 1;
    std::array<uint8_t, 15> reserved{};
    std::array<uint16_t, 16> row_bytes{};
    std::array<uint8_t, 16> rows{};

    constexpr TileShapes() {
        for (int tile = 0; tile < kTiles; ++tile) {
            row_bytes[tile] = kTileRowBytes;
            rows[tile] = kSide;
        }
    }
};

inline constexpr TileShapes kTileShapes;

inline void configure_tiles() {
    asm volatile("ldtilecfg %0" : : "m"(kTileShapes));
}

// GCC's intrinsics take only literal tile numbers, and do not say that they touch memory.
template <int kTile, class Element>
void load_tile(const Element* from, int64_t stride) {
    asm volatile("tileloadd (%1,%2), %%tmm%c0" : : "i"(kTile), "r"(from), "r"(stride * sizeof(Element)) : "memory");
}

template <int kTile>
void store_tile(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c0, (%1,%2)" : : "i"(kTile), "r"(to), "r"(stride * sizeof(uint32_t)) : "memory");
}

}  // namespace onnxweld::gemm::amx
