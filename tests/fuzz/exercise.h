// What is done with each model that a fuzzer makes. The fuzzers and their regression tests share it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace onnxweld::fuzz {

/// Small enough that a fuzzer's own limits catch whatever escapes it.
constexpr size_t kMemoryLimit = size_t{16} << 20;

/// Reads a model, writes it, and reads that again. Gives "read", or the error that the first reading raised.
std::string exercise_reader(std::string_view bytes);

/// Loads a model, plans it and runs it. Gives "ran", "too much work", or the error that was raised.
///
/// The model's version says how: its bits choose the executor, whether to optimise, and which initializers to feed.
std::string exercise_engine(std::string_view bytes);

}  // namespace onnxweld::fuzz
