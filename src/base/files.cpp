#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/errors.h"

namespace onnxweld {
namespace {

class Descriptor {
  public:
    explicit Descriptor(int number) : number_(number) {}
    ~Descriptor() {
        if (number_ >= 0) close(number_);
    }
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;

    int number() const { return number_; }

  private:
    int number_;
};

std::string last_error() {
    return std::generic_category().message(errno);
}

bool write_all(int descriptor, std::span<const std::string_view> pieces) {
    for (std::string_view piece : pieces) {
        while (!piece.empty()) {
            const ssize_t written = write(descriptor, piece.data(), piece.size());
            if (written < 0 && errno != EINTR) return false;
            if (written > 0) piece.remove_prefix(static_cast<size_t>(written));
        }
    }
    return true;
}

/// For a pipe or a device, which must not be replaced by a file.
void write_in_place(const std::filesystem::path& path, std::span<const std::string_view> pieces) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (file.number() < 0 || !write_all(file.number(), pieces)) {
        fail<InputError>("cannot write '{}': {}", path.string(), last_error());
    }
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status{};
    if (file.number() < 0 || fstat(file.number(), &status) != 0) {
        fail<ModelError>("cannot read '{}': {}", path.string(), last_error());
    }
    if (!S_ISREG(status.st_mode)) fail<ModelError>("cannot read '{}': it is not a regular file", path.string());
    size_ = static_cast<size_t>(status.st_size);
    if (size_ == 0) return;
    void* mapping = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.number(), 0);
    if (mapping == MAP_FAILED) fail<ModelError>("cannot read '{}': {}", path.string(), last_error());
    data_ = {static_cast<const char*>(mapping), [mapping, size = size_](const char*) { munmap(mapping, size); }};
}

void MappedFile::release(std::string_view part) const {
    const auto offset = static_cast<size_t>(part.data() - data_.get());
    const size_t into_page = offset % static_cast<size_t>(sysconf(_SC_PAGESIZE));
    if (!part.empty()) madvise(const_cast<char*>(part.data() - into_page), part.size() + into_page, MADV_DONTNEED);
}

void write_atomically(const std::filesystem::path& path, std::span<const std::string_view> pieces) {
    struct stat old{};
    const bool exists = stat(path.c_str(), &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) return write_in_place(path, pieces);

    // A link keeps pointing to the file, and the file keeps its permissions.
    std::error_code unresolved;
    std::filesystem::path target = std::filesystem::canonical(path, unresolved);
    if (unresolved) target = path;
    const mode_t permissions = exists ? old.st_mode & 0777 : 0666;

    static constinit std::atomic<unsigned> serial = 0;
    const std::string draft = text("{}.{}-{}.part", target.string(), getpid(), serial++);
    const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, permissions));
    if (file.number() >= 0 && exists) fchmod(file.number(), permissions);
    if (file.number() >= 0 && write_all(file.number(), pieces) && fsync(file.number()) == 0 &&
        rename(draft.c_str(), target.c_str()) == 0) {
        return;
    }
    const std::string reason = last_error();
    unlink(draft.c_str());
    fail<InputError>("cannot write '{}': {}", path.string(), reason);
}

}  // namespace onnxweld
