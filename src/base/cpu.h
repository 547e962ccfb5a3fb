// What the processor has. The choice among Highway's targets is in cpu/simd/targets.h.
#pragma once

#include <cstdint>
#include <thread>

namespace onnxweld {

struct Cpu {
    int64_t l2_bytes = 0;  ///< Of one core's second-level cache.

    /// Whether its own prefetcher reads one long stream at the memory's full speed, as AMD's does. Intel's stops at
    /// each page.
    bool follows_streams = false;

    // Instructions for int8 dot products.
    bool has_avx_vnni = false;
    bool has_avx512_vnni = false;
    bool has_amx_int8 = false;  ///< The system must allow it too: see `os::enable_amx`.
    bool has_neon_dot = false;  ///< Arm's SDOT.

    // For bfloat16 dot products.
    bool has_avx512_bf16 = false;
    bool has_amx_bf16 = false;

    bool has_avx512_vbmi = false;  ///< For permuting the bytes of a whole vector.
};

/// This machine's processor. It is detected when the library loads, so no other static's initialiser may read it.
extern const Cpu kThisCpu;

/// Tells the processor that this thread is only waiting for another.
inline void spin_pause() {
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // On most cores, YIELD does not wait at all.
#else
    std::this_thread::yield();
#endif
}

}  // namespace onnxweld
