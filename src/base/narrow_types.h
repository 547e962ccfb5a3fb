// Conversions between numbers, and to and from the types that C++ lacks: floats of 4 to 16 bits, integers of 2 and 4.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "onnxweld/dtype.h"

namespace onnxweld {

/// A cast that is defined for every value. A float saturates to a 32- or 64-bit integer (NaN gives 0), and wraps from
/// there to a narrower or unsigned one, which is what numpy and onnxruntime give for -1.0 as uint8.
template <class To, class From>
To convert_number(From x) {
    if constexpr (!std::is_floating_point_v<From> || std::is_floating_point_v<To> || std::is_same_v<To, bool>) {
        return static_cast<To>(x);
    } else if constexpr (std::is_same_v<To, int32_t> || std::is_same_v<To, int64_t>) {
        constexpr From kLimit = -static_cast<From>(std::numeric_limits<To>::min());
        const To inside = static_cast<To>(x >= -kLimit && x < kLimit ? x : From{0});
        return x >= kLimit ? std::numeric_limits<To>::max() : x < -kLimit ? std::numeric_limits<To>::min() : inside;
    } else if constexpr (std::is_same_v<To, uint64_t>) {
        constexpr auto kLimit = static_cast<From>(0x1p64);
        if (x >= kLimit) return std::numeric_limits<To>::max();
        return x >= 0 ? static_cast<To>(x) : static_cast<To>(convert_number<int64_t>(x));
    } else {
        return static_cast<To>(convert_number<std::conditional_t<sizeof(To) == 4, int64_t, int32_t>>(x));
    }
}

/// The options of ONNX's Cast. Only the 8-bit floats heed them.
struct Narrowing {
    enum class Rounding : uint8_t { Up, Down, Nearest };

    bool saturate = true;
    Rounding rounding = Rounding::Up;  ///< For float8_e8m0; every other float rounds to nearest, ties to even.

    bool operator==(const Narrowing&) const = default;
};

/// The value of a bit pattern. Raises UnsupportedError unless `dtype` is one of the narrow types.
double decode_narrow(DType dtype, uint16_t code);

/// The bit pattern for a value.
uint16_t encode_narrow(DType dtype, double value, Narrowing options);

inline uint16_t narrow_code_at(DType dtype, const void* data, size_t index) {
    return size_of(dtype) == 2 ? static_cast<const uint16_t*>(data)[index] : static_cast<const uint8_t*>(data)[index];
}

inline void set_narrow_code(DType dtype, void* data, size_t index, uint16_t code) {
    if (size_of(dtype) == 2) {
        static_cast<uint16_t*>(data)[index] = code;
    } else {
        static_cast<uint8_t*>(data)[index] = static_cast<uint8_t>(code);
    }
}

}  // namespace onnxweld
