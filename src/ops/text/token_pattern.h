#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "ops/text/regex.h"

namespace onnxweld {

/// A regular expression in RE2's syntax, for text that has a match every few bytes. RE2's fixed cost for a search is
/// then most of the time. But nearly all such patterns are one character of a set, or a run of them, and in ASCII text
/// a table finds those.
class TokenPattern {
  public:
    /// Raises ModelError unless it is valid.
    explicit TokenPattern(const std::string& pattern);

    /// The leftmost, and then longest, match from `from` on. An empty match at the very end may be missed.
    std::optional<std::string_view> find(std::string_view string, size_t from) const;

  private:
    enum class Byte : uint8_t { Undecided, Inside, Outside };

    void tabulate(std::string_view pattern);
    std::optional<std::string_view> search(std::string_view string, size_t from) const;

    Regex expression_;

    // If a match is a run of characters of one set: which bytes are in the set, and how long a run may be.
    std::array<Byte, 256> bytes_{};
    size_t shortest_ = 1;
    size_t longest_ = 1;
};

}  // namespace onnxweld
