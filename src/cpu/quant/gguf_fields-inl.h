// Reads the fields of a GGUF block, for up to eight elements at a time. Included once per target.
#if defined(ONNXWELD_GGUF_FIELDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONNXWELD_GGUF_FIELDS_INL_H
#undef ONNXWELD_GGUF_FIELDS_INL_H
#else
#define ONNXWELD_GGUF_FIELDS_INL_H
#endif

#include "cpu/quant/gguf_codebooks.h"
#include "cpu/simd/shim-inl.h"
#include "loop_ir/element_operations.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE::gguf {

/// In some formats, only eight elements lie side by side or share a scale.
constexpr hn::CappedTag<int32_t, 8> kGroupTag;
constexpr unsigned kGroup = hn::MaxLanes(kGroupTag);

// The compiler's own vectors, which unlike Highway's mix with scalars.
using Quants [[gnu::vector_size(4 * kGroup)]] = int32_t;
using Reals [[gnu::vector_size(4 * kGroup)]] = float;

/// `of(i)`, `of(i + 1)` and so on.
template <class Of>
HWY_INLINE Quants each(unsigned i, Of of) {
    Quants lanes;
    for (unsigned lane = 0; lane < kGroup; ++lane) lanes[lane] = static_cast<int32_t>(of(i + lane));
    return lanes;
}

HWY_INLINE Quants to_quants(hn::Vec<decltype(kGroupTag)> vector) {
    Quants lanes;
    hn::StoreU(vector, kGroupTag, reinterpret_cast<int32_t*>(&lanes));
    return lanes;
}

/// The `count` bits of `word` from bit `first` on.
HWY_INLINE unsigned bits(unsigned word, unsigned first, unsigned count) {
    return (word >> first) & ((1U << count) - 1);
}

/// The fields of the elements from `i` on, in a word that has `size` bits for each of eight.
HWY_INLINE Quants fields(unsigned word, unsigned size, unsigned i) {
    const Quants shifts = each(i, [=](unsigned element) { return element % 8 * size; });
    return ((Quants{} + static_cast<int32_t>(word)) >> shifts) & ((1 << size) - 1);
}

HWY_INLINE float real(unsigned quant, int zero = 0) {
    return static_cast<float>(static_cast<int>(quant) - zero);
}

HWY_INLINE Reals real(Quants quants, int zero = 0) {
    return __builtin_convertvector(quants - zero, Reals);
}

HWY_INLINE Reals look_up(const Levels& levels, Quants indices) {
#if HWY_TARGET == HWY_SCALAR
    return real(each(0, [&](unsigned lane) { return levels[indices[lane]]; }));
#else
    // Each level lands in the top byte of its lane, from where a shift extends its sign.
    const Quants raised = indices << 24;
    const auto table = hn::LoadDup128(hn::Repartition<int8_t, decltype(kGroupTag)>(), levels.data());
    return real(
        to_quants(hn::TableLookupBytes(table, hn::LoadU(kGroupTag, reinterpret_cast<const int32_t*>(&raised)))) >> 24);
#endif
}

/// The elements from `i` on, where one row stands for eight.
template <size_t kRows>
HWY_INLINE Reals look_up(const Codebook<kRows, 8>& codebook, unsigned row, unsigned i) {
    return look_up(codebook.levels, fields(codebook.rows[row], 2, i));
}

/// The same where two rows do.
template <size_t kRows>
HWY_INLINE Reals look_up(const Codebook<kRows, 4>& codebook, unsigned first_row, unsigned second_row, unsigned i) {
    return look_up(codebook.levels, fields(codebook.rows[first_row] | unsigned{codebook.rows[second_row]} << 16, 4, i));
}

HWY_INLINE float from_half(unsigned code) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    return _cvtsh_ss(static_cast<uint16_t>(code));
#else
    return element::from_float16(static_cast<uint16_t>(code));
#endif
}

/// Little-endian fields, at offsets in bytes.
class Block {
  public:
    explicit Block(const uint8_t* bytes) : bytes_(bytes) {}

    unsigned byte(unsigned offset) const { return bytes_[offset]; }
    unsigned word16(unsigned offset) const { return byte(offset) | byte(offset + 1) << 8; }
    unsigned word32(unsigned offset) const { return word16(offset) | word16(offset + 2) << 16; }
    float int8(unsigned offset) const { return static_cast<int8_t>(bytes_[offset]); }
    float half(unsigned offset) const { return from_half(word16(offset)); }

    template <class T = uint8_t>
    Quants bytes(unsigned offset) const {
        const hn::Rebind<T, decltype(kGroupTag)> narrow;
        return to_quants(hn::PromoteTo(kGroupTag, hn::LoadU(narrow, reinterpret_cast<const T*>(bytes_ + offset))));
    }

    /// Quant `i` of an array of `size`-bit quants. They fill the low bits of `run` bytes, then the next bits of the
    /// same bytes, and move on to the next run when those are full. With a run of 1 they are simply in order.
    unsigned quant(unsigned offset, unsigned size, unsigned i, unsigned run = 1) const {
        return bits(byte(offset + byte_of(size, i, run)), shift_of(size, i, run), size);
    }

    /// The quants from `i` on, in runs of 8 or more.
    Quants quants(unsigned offset, unsigned size, unsigned i, unsigned run) const {
        return (bytes(offset + byte_of(size, i, run)) >> shift_of(size, i, run)) & ((1 << size) - 1);
    }

    /// The quants from `i` on, of one or two bits, in order.
    Quants quants(unsigned offset, unsigned size, unsigned i) const {
        return fields(size == 1 ? byte(offset + i / 8) : word16(offset + i / 8 * 2), size, i);
    }

  private:
    static unsigned byte_of(unsigned size, unsigned i, unsigned run) { return i / (run * 8 / size) * run + i % run; }
    static unsigned shift_of(unsigned size, unsigned i, unsigned run) { return i / run % (8 / size) * size; }

    const uint8_t* bytes_;
};

}  // namespace onnxweld::HWY_NAMESPACE::gguf
HWY_AFTER_NAMESPACE();

#endif
