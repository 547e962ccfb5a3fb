// AVX-512 with the dot product of two bfloat16 values.
#include <hwy/base.h>
#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "cpu/gemm/bfloat16.h"

HWY_PUSH_ATTRIBUTES("avx2,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")
#include "cpu/gemm/bfloat16-inl.h"
#include "cpu/gemm/x86/vectors-inl.h"

namespace onnxweld::gemm::bfloat16 {
namespace {

struct Avx512 : Zmm {
    static constexpr int64_t kWordDepth = bfloat16::kWordDepth;
    static constexpr int64_t kRightBytes = 2;
    static constexpr int kMostVectors = 4;

    static Vector load_right(const uint8_t* values) { return Vector(_mm512_loadu_si512(values)); }

    static Vector add_products(Vector sums, Vector words, Vector columns) {
        asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(words), "v"(columns));
        return sums;
    }
};

/// Up to a vector of a matrix's row, from a column on. Zeros stand for what is beyond it.
__m512 load_row(const Matrix& matrix, int64_t row, int64_t column) {
    if (row >= matrix.rows) return _mm512_setzero_ps();
    const auto* const first = static_cast<const uint32_t*>(matrix.data) + row * matrix.strides.row + column;
    return __m512(Zmm::load_first(first, static_cast<int>(std::min(kLanes<Zmm>, matrix.columns - column))));
}

void round_rows(uint16_t* to, const Matrix& from) {
    const Matrix matrix = from;
    for (int64_t row = 0; row < matrix.rows; ++row, to += matrix.columns) {
        for (int64_t column = 0; column < matrix.columns; column += kLanes<Zmm>) {
            const auto lanes = static_cast<__mmask16>((1U << std::min(kLanes<Zmm>, matrix.columns - column)) - 1);
            _mm256_mask_storeu_epi16(to + column, lanes, __m256i(_mm512_cvtneps_pbh(load_row(matrix, row, column))));
        }
    }
}

void pair_rows(void* panel, const Matrix& from) {
    const Matrix matrix = from;
    // Word i takes value i of each half.
    const Zmm::Vector order = Zmm::Vector{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + (16 << 16);
    auto* to = static_cast<__m512i*>(panel);
    for (int64_t row = 0; row < matrix.rows; row += kWordDepth) {
        for (int64_t column = 0; column < matrix.columns; column += kLanes<Zmm>) {
            const auto halves =
                __m512i(_mm512_cvtne2ps_pbh(load_row(matrix, row + 1, column), load_row(matrix, row, column)));
            _mm512_storeu_si512(to++, _mm512_permutexvar_epi16(__m512i(order), halves));
        }
    }
}

}  // namespace

constinit const Rounding kAvx512Rounding{&round_rows, &pair_rows};
constinit const MicroKernel kAvx512 = make_micro_kernel<Avx512>(32);

}  // namespace onnxweld::gemm::bfloat16
HWY_POP_ATTRIBUTES
