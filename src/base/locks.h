#pragma once

#include <mutex>

namespace onnxweld {

/// Locks the object at `address` with a mutex that no thread holds across `fork`, so a child process finds it free.
/// Objects share a small set of mutexes: hold one briefly, and neither take another nor free a tensor under it.
[[nodiscard]] std::unique_lock<std::mutex> lock_object(const void* address);

}  // namespace onnxweld
