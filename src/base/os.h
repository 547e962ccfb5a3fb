// All that the engine asks of the operating system. The system calls themselves are in base/os/, and nowhere else.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

namespace onnxweld::os {

/// The CPUs that this process may use, by its affinity mask and its cgroups' quotas.
int usable_cpus();

/// The machine's memory and swap in bytes, or less if a cgroup says so.
size_t usable_memory();

/// The size in bytes of a core's second-level cache, or 0 if the system does not say.
size_t l2_cache_bytes();

/// Asks for the process to be allowed AMX's tile registers, and returns whether it is.
bool enable_amx();

/// Registers functions to call around every later `fork`. Any may be null. Returns whether it could.
bool at_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

/// Asks for huge pages behind a block that starts on one.
void advise_huge_pages(void* data, size_t bytes);

/// Lets the system take back the whole pages of a block that starts on one, if it runs short before they are written
/// again. Returns false if it cannot be told so.
bool offer_pages(void* data, size_t bytes);

/// Zeros that take no memory until they are written. Raises OutOfMemory if even the addresses are refused.
std::shared_ptr<void> zero_pages(size_t bytes);

/// Hands the C library's free pages back to the system.
void trim_heap();

/// Copies machine code to pages that are never writable and executable at once. Returns null if the system refuses.
std::shared_ptr<void> executable_copy(std::span<const uint8_t> code);

/// A shared library, found as the system finds any. It is never unloaded. Every fault is an UnsupportedError.
class Library {
  public:
    explicit Library(const char* name);

    void* symbol(const char* name) const;

  private:
    void* handle_;
};

class Descriptor;

/// A regular file that is open for reading. Every fault is a ModelError that names it.
///
/// Files are read and never mapped, because touching a mapping whose file has shrunk kills the process.
class InputFile {
  public:
    explicit InputFile(std::filesystem::path path);

    /// The file's size when it was opened.
    size_t size() const { return opened_.size; }

    void read(size_t offset, size_t count, void* to) const;

    /// Raises if the file has been written to since it was opened, so that what was read may be of two versions.
    void expect_unchanged() const;

  private:
    struct Version {
        size_t size;
        std::pair<int64_t, int64_t> written;  ///< In seconds and nanoseconds.

        bool operator==(const Version&) const = default;
    };

    Version version() const;
    [[noreturn]] void refuse(std::string_view cause) const;

    std::filesystem::path path_;
    std::shared_ptr<const Descriptor> descriptor_;
    Version opened_;
};

/// Gives a file's next piece, which must stay valid until the next call, or nullopt at the end.
using NextPiece = std::function<std::optional<std::string_view>()>;

/// Writes the pieces, in order, so that `path` holds either all of them or what it held before, even after a loss of
/// power. Raises WriteError, or whatever `next` does.
void write_atomically(const std::filesystem::path& path, const NextPiece& next);
void write_atomically(const std::filesystem::path& path, std::span<const std::string_view> pieces);

}  // namespace onnxweld::os
