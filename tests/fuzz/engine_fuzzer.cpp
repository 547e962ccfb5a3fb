// Well-formed models that make little sense, through loading, planning and running.
#include <cstdint>

#include "exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    onnxweld::fuzz::exercise_engine({reinterpret_cast<const char*>(data), size});
    return 0;
}
