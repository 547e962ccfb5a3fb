#include "base/cpu.h"

#include <algorithm>

#include "base/os.h"
#include "base/os/hwcap.h"

namespace onnxweld {

const Cpu kThisCpu = [] {
    // Outside these bounds, the figure is missing, or is that of a cache that several cores share.
    Cpu cpu{.l2_bytes = std::clamp<int64_t>(static_cast<int64_t>(os::l2_cache_bytes()), 256 << 10, 2 << 20)};
#ifdef __x86_64__
    __builtin_cpu_init();
    cpu.follows_streams = __builtin_cpu_is("amd");
    cpu.has_avx_vnni = __builtin_cpu_supports("avxvnni");
    cpu.has_avx512_vnni = __builtin_cpu_supports("avx512vnni");
    cpu.has_amx_int8 = __builtin_cpu_supports("amx-int8");
    cpu.has_avx512_bf16 = __builtin_cpu_supports("avx512bf16");
    cpu.has_amx_bf16 = __builtin_cpu_supports("amx-bf16");
    cpu.has_avx512_vbmi = __builtin_cpu_supports("avx512vbmi");
#elif defined(__aarch64__)
    cpu.has_neon_dot = os::has_capability(HWCAP_ASIMDDP);
#endif
    return cpu;
}();

}  // namespace onnxweld
