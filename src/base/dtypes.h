// What kind of thing each dtype is, and the step from a run-time dtype to a C++ type.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "base/errors.h"

namespace onnxweld {

constexpr DType kLastDType = DType::Float6E3M2;

/// The dtype that ONNX numbers `code`. Raises ModelError if there is none.
DType dtype_from_code(int64_t code);

/// The name in ONNX's type strings, such as "float" or "double".
std::string_view onnx_name_of(DType dtype);

/// Bits an element takes in a file.
int bits_of(DType dtype);

bool is_float(DType dtype);
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);

inline bool is_half(DType dtype) {
    return dtype == DType::Float16 || dtype == DType::BFloat16;
}

/// Whether C++ has an arithmetic type for it: bool, the 8- to 64-bit integers, float and double.
bool is_native(DType dtype);

/// Calls `body.operator()<T>()` with whichever of `Types` is `dtype`. Raises UnsupportedError if none is.
template <class First, class... Types, class Body>
decltype(auto) with_type_among(DType dtype, Body&& body) {
    if (dtype == dtype_of<First>()) return body.template operator()<First>();
    if constexpr (sizeof...(Types) > 0) {
        return with_type_among<Types...>(dtype, std::forward<Body>(body));
    } else {
        fail<UnsupportedError>("{} is not supported here", dtype);
    }
}

template <class Body>
decltype(auto) with_float_type(DType dtype, Body&& body) {
    return with_type_among<float, double>(dtype, std::forward<Body>(body));
}

template <class Body>
decltype(auto) with_number_type(DType dtype, Body&& body) {
    return with_type_among<float, double, int64_t, int32_t, int16_t, int8_t, uint64_t, uint32_t, uint16_t, uint8_t>(
        dtype, std::forward<Body>(body));
}

template <class Body>
decltype(auto) with_native_type(DType dtype, Body&& body) {
    if (dtype == DType::Bool) return body.template operator()<bool>();
    return with_number_type(dtype, std::forward<Body>(body));
}

/// For code that only moves elements: `T` is `std::string`, or an unsigned integer of the element's size.
template <class Body>
decltype(auto) with_storage_type(DType dtype, Body&& body) {
    if (dtype == DType::String) return body.template operator()<std::string>();
    switch (size_of(dtype)) {
        case 1: return body.template operator()<uint8_t>();
        case 2: return body.template operator()<uint16_t>();
        case 4: return body.template operator()<uint32_t>();
        case 8: return body.template operator()<uint64_t>();
        default: fail<UnsupportedError>("{} is not supported", dtype);
    }
}

}  // namespace onnxweld
