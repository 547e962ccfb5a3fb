#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace onnxweld {

/// A file's bytes, mapped read-only.
class MappedFile {
  public:
    /// Raises ModelError, with the system's reason, if the file cannot be read.
    explicit MappedFile(const std::filesystem::path& path);

    std::string_view bytes() const { return {data_.get(), size_}; }

    /// Takes the pages of some of those bytes out of this process's memory. They come back if they are read again.
    void release(std::string_view part) const;

  private:
    std::shared_ptr<const char> data_;
    size_t size_ = 0;
};

/// Writes the pieces, in order, so that `path` holds either all of them or what it held before. Raises InputError.
void write_atomically(const std::filesystem::path& path, std::span<const std::string_view> pieces);

}  // namespace onnxweld
