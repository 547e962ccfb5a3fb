#include "cpu/attention/row_products.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/cpu.h"
#include "base/memory.h"
#include "cpu/simd/targets.h"
#include "loop_ir/element_operations.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention/row_products.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/floats-inl.h"
#include "cpu/simd/short_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE {
namespace {

using attention::RowProduct;

// Each row of a tile keeps four vectors of sums in registers.
constexpr int64_t kMostRows = HWY_TARGET == HWY_AVX2 ? 3 : 4;
constexpr int64_t kSums = 4;

template <DType kType>
using Stored = std::conditional_t<kType == DType::Float32, float, uint16_t>;

template <DType kType>
HWY_INLINE Floats load_widened(const Stored<kType>* from) {
    if constexpr (kType == DType::Float32) {
        return hn::LoadU(kTag, from);
    } else if constexpr (kType == DType::BFloat16) {
        const auto codes = hn::PromoteTo(Tag<uint32_t>(), hn::LoadU(hn::Rebind<uint16_t, Tag<float>>(), from));
        return hn::BitCast(kTag, hn::ShiftLeft<16>(codes));
    } else if constexpr (kIsAvx) {  // Only there is Highway's conversion the processor's own, and exact.
        const hn::Rebind<hwy::float16_t, Tag<float>> halves;
        return hn::PromoteTo(kTag, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
    } else {
        float lanes[kStep];
        std::transform(from, from + kStep, lanes, element::from_float16);
        return hn::LoadU(kTag, lanes);
    }
}

template <DType kType, bool kWhole>
HWY_INLINE Floats load_widened(const Stored<kType>* row, VectorPart<kWhole> part) {
    if constexpr (kWhole) {
        return load_widened<kType>(row + part.first);
    } else if constexpr (kType == DType::Float32) {
        return part.load(row);
    } else {
        uint16_t padded[kLanes<uint16_t>];
        hn::StoreU(load_first(row + part.first, part.count), Tag<uint16_t>(), padded);
        return load_widened<kType>(padded);
    }
}

/// A row of `b`. Each load prefetches its counterpart in what follows, into the second-level cache. AMD's
/// processors read memory faster into the first.
template <DType kType>
class Row {
  public:
    Row(const RowProduct& p, int64_t index)
        : data_(static_cast<const Stored<kType>*>(p.b.data) + index * p.b.strides.row),
          later_(std::bit_cast<uintptr_t>(p.next) +
                 static_cast<uintptr_t>(index * p.b.strides.row) * sizeof(Stored<kType>)) {}

    template <bool kWhole>
    HWY_INLINE Floats load(VectorPart<kWhole> part, int64_t shift = 0) const {
        const auto* const later = std::bit_cast<const void*>(later_ + (part.first + shift) * sizeof(Stored<kType>));
        fills_l1_ ? __builtin_prefetch(later, 0, 3) : __builtin_prefetch(later, 0, 2);
        return load_widened<kType>(data_ + shift, part);
    }

  private:
    const Stored<kType>* data_;
    uintptr_t later_;  ///< Not a pointer, since what follows may have fewer rows.
    bool fills_l1_ = kThisCpu.follows_streams;
};

/// Stores the total of each vector's lanes, for kRows rows of kSums.
template <int64_t kRows>
HWY_INLINE void store_totals(const Floats (&sums)[kRows * kSums], float* to, int64_t stride) {
    constexpr size_t kCount = kRows * kSums;
    const auto sum_at = [&](size_t i) HWY_ATTR { return sums[std::min(i, kCount - 1)]; };
    const auto add = [](Floats x, Floats y) HWY_ATTR { return x + y; };
    float totals[round_up(kCount, kLanes<float>)];
#pragma GCC unroll 16
    for (size_t i = 0; i < kCount; i += kLanes<float>) {
        hn::StoreU(combine_lanes<std::min(std::bit_ceil(kCount), kLanes<float>)>(i, sum_at, add), kTag, totals + i);
    }
#pragma GCC unroll 4
    for (int64_t row = 0; row < kRows; ++row)
        std::memcpy(to + row * stride, totals + row * kSums, sizeof(float) * kSums);
}

template <DType kType, int64_t kRows>
struct Dot {
    [[gnu::flatten]] static void run(const RowProduct& given) {
        const RowProduct p = given;
        const float* a[kRows];
        std::copy_n(p.a.begin(), kRows, a);
        for (int64_t first = 0; first < p.b.rows; first += kSums) {
            const auto row_at = [&](int64_t i) { return Row<kType>(p, std::min(first + i, p.b.rows - 1)); };
            const Row<kType> b_rows[kSums] = {row_at(0), row_at(1), row_at(2), row_at(3)};
            Floats sums[kRows * kSums];
#pragma GCC unroll 16
            for (Floats& sum : sums) sum = splat(0);
            for_each_vector(p.b.columns, [&](auto part) HWY_ATTR {
#pragma GCC unroll 4
                for (int64_t i = 0; i < kSums; ++i) {
                    const Floats b = b_rows[i].load(part);
#pragma GCC unroll 4
                    for (int64_t row = 0; row < kRows; ++row) {
                        sums[row * kSums + i] = hn::MulAdd(part.load(a[row]), b, sums[row * kSums + i]);
                    }
                }
            });
            store_totals<kRows>(sums, p.c + first, p.c_stride);
        }
    }
};

template <DType kType, int64_t kRows>
struct Multiply {
    static void run(const RowProduct& p) {
        int64_t first = 0;
        for (; first + kSums * kStep <= p.b.columns; first += kSums * kStep)
            tile<kSums, true>(p, {first, kLanes<float>});
        for (; first + 2 * kStep <= p.b.columns; first += 2 * kStep) tile<2, true>(p, {first, kLanes<float>});
        for_each_vector(p.b.columns - first, [&](auto part) HWY_ATTR {
            part.first += first;
            tile<1>(p, part);
        });
    }

    /// The results in kVectors vectors from `part` on.
    template <int64_t kVectors, bool kWhole>
    static HWY_NOINLINE void tile(const RowProduct& p, VectorPart<kWhole> part) {
        const auto result = [c = p.c, stride = p.c_stride](int64_t i) {
            return c + i / kVectors * stride + i % kVectors * kStep;
        };
        Floats sums[kRows * kVectors];
#pragma GCC unroll 16
        for (int64_t i = 0; i < kRows * kVectors; ++i) sums[i] = p.adds ? part.load(result(i)) : splat(0);
        for (int64_t k = 0; k < p.b.rows; ++k) {
            const Row<kType> b_row(p, k);
#pragma GCC unroll 4
            for (int64_t vector = 0; vector < kVectors; ++vector) {
                const Floats b = b_row.load(part, vector * kStep);
#pragma GCC unroll 4
                for (int64_t row = 0; row < kRows; ++row) {
                    sums[row * kVectors + vector] = hn::MulAdd(splat(p.a[row][k]), b, sums[row * kVectors + vector]);
                }
            }
        }
#pragma GCC unroll 16
        for (int64_t i = 0; i < kRows * kVectors; ++i) part.store(sums[i], result(i));
    }
};

/// Takes the rows of `a` kRows at a time, and then the rest. Only the last pass over `b` prefetches what follows.
template <template <DType, int64_t> class Product, DType kType, int64_t kRows = kMostRows>
void by_rows(const RowProduct& product) {
    RowProduct rest = product;
    for (; std::ssize(rest.a) >= kRows; rest.a = rest.a.subspan(kRows), rest.c += kRows * rest.c_stride) {
        rest.next = std::ssize(rest.a) == kRows ? product.next : product.b.data;
        Product<kType, kRows>::run(rest);
    }
    if constexpr (kRows > 1) {
        rest.next = product.next;
        if (!rest.a.empty()) by_rows<Product, kType, kRows - 1>(rest);
    }
}

template <DType kType>
constexpr attention::RowProducts kProducts{&by_rows<Dot, kType>, &by_rows<Multiply, kType>};

}  // namespace

attention::RowProducts find_row_products(DType dtype) {
    using enum DType;
    return dtype == Float16 ? kProducts<Float16> : dtype == BFloat16 ? kProducts<BFloat16> : kProducts<Float32>;
}

}  // namespace onnxweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxweld {

HWY_EXPORT(find_row_products);

attention::RowProducts attention::row_products(DType dtype) {
    settle_simd_target();
    return HWY_DYNAMIC_DISPATCH(find_row_products)(dtype);
}

void attention::copy_as_floats(float* to, const gemm::Matrix& from) {
    const MoveFunction gather = gather_function(from.dtype);
    if (from.dtype == DType::Float32) return gather(to, from.data, from.rows, from.columns, from.strides);
    const Scratch dense(bytes_of(from.dtype, {from.rows, from.columns}) + kAlignment);
    gather(dense.data(), from.data, from.rows, from.columns, from.strides);
    cast_function(from.dtype, DType::Float32)(to, dense.data(), nullptr, nullptr, from.rows * from.columns);
}

}  // namespace onnxweld
#endif
