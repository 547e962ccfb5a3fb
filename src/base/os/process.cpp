#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <limits>
#include <thread>

#include "base/errors.h"
#include "base/os.h"
#include "base/os/cgroups.h"
#include "base/os/identity.h"

namespace onnxweld::os {
namespace {

/// Maps anonymous pages. Returns null if the system refuses.
std::shared_ptr<void> map_pages(size_t bytes, int flags) {
    void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    if (start == MAP_FAILED) return nullptr;
    return {start, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

}  // namespace

int usable_cpus() {
    cpu_set_t allowed;
    const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    const int cpus = known ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
    return std::max(1, static_cast<int>(std::min<double>(cpus, std::ceil(Cgroups().cpu_quota()))));
}

size_t usable_memory() {
    struct sysinfo machine{};
    if (sysinfo(&machine) != 0) return std::numeric_limits<size_t>::max() / 2;
    const auto bytes = [&](size_t units) { return static_cast<double>(units * machine.mem_unit); };
    return static_cast<size_t>(Cgroups().memory_limit(bytes(machine.totalram), bytes(machine.totalswap)));
}

size_t l2_cache_bytes() {
    if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) return static_cast<size_t>(bytes);
    // On Arm the C library does not know. The kernel lists the two first-level caches before this one, as "1024K".
    size_t kilobytes = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index2/size") >> kilobytes;
    return kilobytes << 10;
}

bool enable_amx() {
#ifdef __x86_64__
    constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
    constexpr int kTileData = 18;               // The tiles' number among the parts of the processor's state.
    return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
    return false;
#endif
}

bool at_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
    return pthread_atfork(before, in_parent, in_child) == 0;
}

void advise_huge_pages(void* data, size_t bytes) {
    madvise(data, bytes, MADV_HUGEPAGE);
}

bool offer_pages(void* data, size_t bytes) {
    return madvise(data, bytes - bytes % static_cast<size_t>(getpagesize()), MADV_FREE) == 0;
}

std::shared_ptr<void> zero_pages(size_t bytes) {
    std::shared_ptr<void> pages = map_pages(std::max<size_t>(bytes, 1), MAP_NORESERVE);
    if (!pages) fail<OutOfMemory>("out of memory: cannot reserve {} bytes", bytes);
    madvise(pages.get(), bytes, MADV_NOHUGEPAGE);  // Else one byte that is written would bring a huge page with it.
    return pages;
}

void trim_heap() {
    malloc_trim(0);
}

std::shared_ptr<void> executable_copy(std::span<const uint8_t> code) {
    const std::shared_ptr<void> pages = map_pages(code.size(), MAP_POPULATE);
    if (!pages) return nullptr;
    std::memcpy(pages.get(), code.data(), code.size());
    return mprotect(pages.get(), code.size(), PROT_READ | PROT_EXEC) == 0 ? pages : nullptr;
}

uint64_t process_id() {
    return static_cast<uint64_t>(getpid());
}

uint64_t thread_id() {
    return static_cast<uint64_t>(gettid());
}

}  // namespace onnxweld::os
