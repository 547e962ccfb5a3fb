// The quantised block formats of GGUF files.
#pragma once

#include <cstdint>
#include <string_view>

namespace onnxweld {

struct BlockFormat {
    std::string_view name;  ///< As DequantizePacked has it, such as "gguf:q4_0".
    int64_t elements;
    int64_t bytes;

    /// Decodes consecutive blocks. Any bytes are valid.
    void (*decode)(const uint8_t* blocks, int64_t count, float* values);
};

/// Returns the format of that name for the SIMD target in use, or raises ModelError.
const BlockFormat& block_format(std::string_view name);

}  // namespace onnxweld
