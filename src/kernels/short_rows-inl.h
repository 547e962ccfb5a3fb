// Rows of 2 to 4 elements are worked on across the rows, a vector for each column. Included once per target.
#if defined(ONNXWELD_SHORT_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXWELD_SHORT_ROWS_INL_H
#undef ONNXWELD_SHORT_ROWS_INL_H
#else
#define ONNXWELD_SHORT_ROWS_INL_H
#endif

#include "kernels/simd_shim-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE {

/// Calls `body(first_row, row_count, columns)` for each vector's worth of dense rows. Lanes past the last row are zero.
template <size_t kColumns, class T, class Body>
HWY_INLINE void for_each_column_set(const T* elements, size_t rows, Body body) {
    const Tag<T> tag;
    T last[kColumns * kLanes<T>];
    for (size_t row = 0; row < rows; row += kLanes<T>) {
        const T* from = elements + row * kColumns;
        const size_t count = std::min(kLanes<T>, rows - row);
        if (count < kLanes<T>) {
            for (size_t at = 0; at < kColumns * kLanes<T>; at += kLanes<T>) {
                const size_t left = count * kColumns - std::min(at, count * kColumns);
                hn::StoreU(load_first(from + at, std::min(left, kLanes<T>)), tag, last + at);
            }
            from = last;
        }
        Vector<T> columns[kColumns];
        if constexpr (kColumns == 2) hn::LoadInterleaved2(tag, from, columns[0], columns[1]);
        if constexpr (kColumns == 3) hn::LoadInterleaved3(tag, from, columns[0], columns[1], columns[2]);
        if constexpr (kColumns == 4) hn::LoadInterleaved4(tag, from, columns[0], columns[1], columns[2], columns[3]);
        body(row, count, columns);
    }
}

}  // namespace onnxweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
