#include "base/narrow_types.h"

#include <algorithm>
#include <cmath>

#include "base/dtypes.h"

namespace onnxweld {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// How a float format spends its top bit patterns.
enum class Specials : uint8_t {
    Ieee,          ///< The top exponent holds infinity and the NaNs.
    TopIsNaN,      ///< All ones is NaN, and there is no infinity.
    MinusZeroNaN,  ///< The pattern of -0 is NaN, and there is no infinity.
    None,
};

struct FloatFormat {
    int exponent_bits;
    int mantissa_bits;
    int bias;
    Specials specials;

    int sign_bit() const { return 1 << (exponent_bits + mantissa_bits); }

    int largest_code() const {
        const int all_ones = sign_bit() - 1;
        if (specials == Specials::Ieee) return all_ones - (1 << mantissa_bits);
        return specials == Specials::TopIsNaN ? all_ones - 1 : all_ones;
    }
};

FloatFormat format_of(DType dtype) {
    switch (dtype) {
        case DType::Float16: return {5, 10, 15, Specials::Ieee};
        case DType::BFloat16: return {8, 7, 127, Specials::Ieee};
        case DType::Float8E4M3FN: return {4, 3, 7, Specials::TopIsNaN};
        case DType::Float8E4M3FNUZ: return {4, 3, 8, Specials::MinusZeroNaN};
        case DType::Float8E5M2: return {5, 2, 15, Specials::Ieee};
        case DType::Float8E5M2FNUZ: return {5, 2, 16, Specials::MinusZeroNaN};
        case DType::Float6E2M3: return {2, 3, 1, Specials::None};
        case DType::Float6E3M2: return {3, 2, 3, Specials::None};
        case DType::Float4E2M1: return {2, 1, 1, Specials::None};
        default: fail<UnsupportedError>("{} cannot be read as a number", dtype);
    }
}

double decode_float(const FloatFormat& format, int code) {
    const bool negative = (code & format.sign_bit()) != 0;
    const int magnitude = code & (format.sign_bit() - 1);
    if (format.specials == Specials::MinusZeroNaN && negative && magnitude == 0) return kNaN;
    double value = kNaN;
    if (magnitude <= format.largest_code()) {
        const int exponent = std::max(magnitude >> format.mantissa_bits, 1);
        const int significand = magnitude - ((exponent - 1) << format.mantissa_bits);
        value = std::ldexp(significand, exponent - format.bias - format.mantissa_bits);
    } else if (format.specials == Specials::Ieee && magnitude == format.largest_code() + 1) {
        value = std::numeric_limits<double>::infinity();
    }
    return negative ? -value : value;
}

/// The code of a finite magnitude, as if the exponent had no upper limit.
int unbounded_code(const FloatFormat& format, double magnitude) {
    if (magnitude == 0) return 0;
    const int exponent = std::max(std::ilogb(magnitude) + format.bias, 1);
    const double significand = std::nearbyint(std::ldexp(magnitude, format.mantissa_bits + format.bias - exponent));
    return ((exponent - 1) << format.mantissa_bits) + static_cast<int>(significand);
}

int encode_float(const FloatFormat& format, double value, bool saturate) {
    const int sign = std::signbit(value) ? format.sign_bit() : 0;
    const int largest = format.largest_code();
    if (std::isnan(value)) {
        switch (format.specials) {
            case Specials::Ieee: return sign | (largest + 1) | (1 << (format.mantissa_bits - 1));
            case Specials::TopIsNaN: return sign | (largest + 1);
            default: return format.sign_bit();
        }
    }
    const int code = std::isinf(value) ? largest + 1 : unbounded_code(format, std::abs(value));
    if (code == 0 && format.specials == Specials::MinusZeroNaN) return 0;
    if (code <= largest) return sign | code;
    if (saturate || format.specials == Specials::None) return sign | largest;
    return format.specials == Specials::MinusZeroNaN ? format.sign_bit() : sign | (largest + 1);
}

// float8_e8m0 is a bare exponent: no sign, no mantissa, no zero.
constexpr int kExponentOnlyBias = 127;
constexpr int kExponentOnlyNaN = 255;

int encode_exponent_only(double value, Narrowing options) {
    if (std::isnan(value)) return kExponentOnlyNaN;
    // Unlike the other floats', its range is judged before rounding.
    const double magnitude = std::clamp(std::abs(value), 0x1p-127, 0x1p127);
    if (magnitude != std::abs(value) && !options.saturate) return kExponentOnlyNaN;
    const int exponent = std::ilogb(magnitude);
    const double significand = std::ldexp(magnitude, -exponent);
    const bool up = options.rounding == Narrowing::Rounding::Up
                        ? significand > 1
                        : options.rounding == Narrowing::Rounding::Nearest && significand >= 1.5;
    return exponent + kExponentOnlyBias + (up ? 1 : 0);
}

}  // namespace

double decode_narrow(DType dtype, uint16_t code) {
    if (is_integer(dtype)) {
        const int modulus = 1 << bits_of(dtype);
        const int low = code % modulus;
        return is_unsigned(dtype) || low < modulus / 2 ? low : low - modulus;
    }
    if (dtype == DType::Float8E8M0) return code == kExponentOnlyNaN ? kNaN : std::ldexp(1.0, code - kExponentOnlyBias);
    return decode_float(format_of(dtype), code);
}

uint16_t encode_narrow(DType dtype, double value, Narrowing options) {
    if (is_integer(dtype)) return static_cast<uint16_t>(convert_number<int64_t>(value) & ((1 << bits_of(dtype)) - 1));
    if (dtype == DType::Float8E8M0) return static_cast<uint16_t>(encode_exponent_only(value, options));
    return static_cast<uint16_t>(encode_float(format_of(dtype), value, options.saturate && !is_half(dtype)));
}

}  // namespace onnxweld
