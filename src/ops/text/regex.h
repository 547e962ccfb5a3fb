#pragma once

#include <re2/re2.h>

#include <atomic>
#include <string>

namespace onnxweld {

/// An RE2 that survives `fork`. RE2 builds its automaton while it matches, under locks of its own, and a child would
/// find them held by threads that it does not have. So a child leaves the inherited one alone, and compiles its own.
class Regex {
  public:
    /// Raises ModelError unless the pattern is valid.
    Regex(const std::string& pattern, const RE2::Options& options);
    ~Regex();
    Regex(const Regex&) = delete;
    Regex& operator=(const Regex&) = delete;

    const RE2& get() const;

  private:
    struct Compiled;

    mutable std::atomic<const Compiled*> compiled_;
};

}  // namespace onnxweld
