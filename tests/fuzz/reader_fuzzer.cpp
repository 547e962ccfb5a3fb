// Any bytes at all, through the reader and the writer.
#include <cstdint>

#include "exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    onnxweld::fuzz::exercise_reader({reinterpret_cast<const char*>(data), size});
    return 0;
}
