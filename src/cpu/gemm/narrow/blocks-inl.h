// What the micro-kernels for narrow weights share. Included once per target.
#if defined(ONNXWELD_NARROW_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXWELD_NARROW_BLOCKS_INL_H
#undef ONNXWELD_NARROW_BLOCKS_INL_H
#else
#define ONNXWELD_NARROW_BLOCKS_INL_H
#endif

#include "cpu/gemm/narrow/micro_kernels.h"
#include "cpu/simd/floats-inl.h"
#include "loop_ir/element_operations.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE::narrow {

using namespace gemm;
using namespace gemm::narrow;

using Ints = Vector<int32_t>;
constexpr Tag<int32_t> kInts;

/// A panel is as wide as the float micro-kernel's.
constexpr int kVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
constexpr int64_t kWidth = kVectors * kStep;

/// Vector `v` of a row of narrow integers, each in a lane of its own.
template <class T>
HWY_INLINE Ints load_ints(const std::byte* row, int v) {
    const auto narrow = hn::LoadU(hn::Rebind<T, Tag<int32_t>>(), reinterpret_cast<const T*>(row) + v * kStep);
    if constexpr (sizeof(T) < sizeof(int32_t)) {
        return hn::PromoteTo(kInts, narrow);
    } else {
        return narrow;
    }
}

/// Vector `v` of a row of numbers.
HWY_INLINE Floats load_floats(DType dtype, const std::byte* row, int v) {
    if (dtype == DType::BFloat16) return hn::BitCast(kTag, hn::ShiftLeft<16>(load_ints<uint16_t>(row, v)));
    if (dtype == DType::Float32) return hn::LoadU(kTag, reinterpret_cast<const float*>(row) + v * kStep);
    if (dtype == DType::UInt8) return hn::ConvertTo(kTag, load_ints<uint8_t>(row, v));
    const auto* const halves = reinterpret_cast<const hwy::float16_t*>(row) + v * kStep;
    if constexpr (!kIsPortable) return hn::PromoteTo(kTag, hn::LoadU(hn::Rebind<hwy::float16_t, Tag<float>>(), halves));
    float lanes[kStep];
    for (int64_t i = 0; i < kStep; ++i) lanes[i] = element::from_float16(reinterpret_cast<const uint16_t*>(halves)[i]);
    return hn::LoadU(kTag, lanes);
}

/// Calls `body.operator()<i>()` for each i below kCount.
template <int kCount, class Body>
HWY_INLINE void unrolled(Body body) {
    if constexpr (kCount > 1) unrolled<kCount - 1>(body);
    body.template operator()<kCount - 1>();
}

/// The results of some rows of a tile, to which each block adds.
template <int kRows>
class Totals {
  public:
    HWY_INLINE Totals(const Tile& tile, int64_t first_row) : tile_(&tile), first_row_(first_row) {
        const auto* const addend = static_cast<const float*>(tile.addend.data);
        for_each([&](Floats& total, int64_t row, int64_t column, size_t count) HWY_ATTR {
            total = addend == nullptr ? splat(0) : load_first(addend + row * tile.addend.stride + column, count);
        });
    }

    HWY_INLINE void add(int row, int v, Floats sums, Floats scales) {
        totals_[row][v] = hn::MulAdd(sums, scales, totals_[row][v]);
    }

    HWY_INLINE void store() {
        // Else GCC keeps what the constructor worked out, in vector registers that the sums need.
        asm("" : "+r"(tile_), "+r"(first_row_));
        for_each([&](Floats& total, int64_t row, int64_t column, size_t count) HWY_ATTR {
            store_first(total, static_cast<float*>(tile_->c.data) + row * tile_->c.stride + column, count);
        });
    }

  private:
    template <class Visit>
    HWY_INLINE void for_each(Visit visit) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
            const auto count = static_cast<size_t>(std::clamp<int64_t>(tile_->b.columns - v * kStep, 0, kStep));
#pragma GCC unroll 6
            for (int row = 0; row < kRows; ++row) visit(totals_[row][v], first_row_ + row, v * kStep, count);
        }
    }

    const Tile* tile_;
    int64_t first_row_;
    Floats totals_[kRows][kVectors];
};

/// Gives a tile's rows to `Method::multiply<rows>` in groups of kRows, and then in smaller ones.
template <class Method, int kRows = Method::kGroupRows>
HWY_INLINE void multiply_groups(const Tile& tile, int64_t row, typename Method::Ahead& prefetcher) {
    for (; row + kRows <= tile.rows; row += kRows) Method::template multiply<kRows>(tile, row, prefetcher);
    if constexpr (kRows > 1)
        multiply_groups<Method, static_cast<int>(std::bit_floor(kRows - 1U))>(tile, row, prefetcher);
}

template <class Method>
void multiply_tile(const Tile& tile) {
    const int64_t steps = Method::prefetches_in(tile) * divide_up<int64_t>(tile.rows, Method::kGroupRows);
    typename Method::Ahead prefetcher(tile.prefetch, static_cast<const Blocks*>(tile.b.data)->prefetch_bounds, steps,
                                      tile.b.is_streamed);
    multiply_groups<Method>(tile, 0, prefetcher);
}

template <class Method>
constexpr MicroKernel micro_kernel_of(int64_t a_bytes, int64_t products_per_cycle) {
    return {.a_bytes = a_bytes,
            .b_bytes = 1,
            .c_bytes = sizeof(float),
            .lanes = kStep,
            .panel_width = kWidth,
            .register_rows = Method::kGroupRows,
            .k_block = (32 << 10) / kWidth,  // Widened, it stays in the first-level cache beside its scales.
            .k_step = 1,
            .products_per_cycle = products_per_cycle,
            .multiply = &multiply_tile<Method>};
}

}  // namespace onnxweld::HWY_NAMESPACE::narrow
HWY_AFTER_NAMESPACE();

#endif
