#include "ops/text/token_pattern.h"

namespace onnxweld {
namespace {

constexpr int kAsciiCount = 128;

RE2::Options longest_match() {
    RE2::Options options(RE2::Quiet);
    options.set_longest_match(true);
    return options;
}

}  // namespace

TokenPattern::TokenPattern(const std::string& pattern) : expression_(pattern, longest_match()) {
    // The longest run of word characters has a boundary at either end anyway.
    const bool is_whole_word = pattern == R"(\b\w+\b)" || pattern == R"(\b\w\w+\b)";
    tabulate(is_whole_word ? std::string_view(pattern).substr(2, pattern.size() - 4) : pattern);
}

/// Knows the forms `S`, `S+` and `SS+`, where S is a class in brackets, a named class, or one literal character.
void TokenPattern::tabulate(std::string_view pattern) {
    const RE2 form(R"((\[(?:[^\[\]\\]|\\.)+\]|\\[dDsSwWnrt[:punct:]]|[^\\\[\](){}.*+?|^$])(.*))");
    std::string set;
    std::string rest;
    if (!RE2::FullMatch(pattern, form, &set, &rest)) return;
    if (!rest.empty() && rest != "+" && rest != set + "+") return;
    const RE2 member(set, RE2::Quiet);
    if (!member.ok()) return;
    shortest_ = rest.size() > 1 ? 2 : 1;
    longest_ = rest.empty() ? 1 : std::string_view::npos;
    for (int byte = 0; byte < kAsciiCount; ++byte) {
        bytes_[byte] = RE2::FullMatch(std::string(1, static_cast<char>(byte)), member) ? Byte::Inside : Byte::Outside;
    }
}

std::optional<std::string_view> TokenPattern::find(std::string_view string, size_t from) const {
    const auto is = [&](Byte kind, size_t at) {
        return at < string.size() && bytes_[static_cast<uint8_t>(string[at])] == kind;
    };
    for (size_t end = from; end < string.size();) {
        while (is(Byte::Outside, end)) ++end;
        const size_t start = end;
        while (end - start < longest_ && is(Byte::Inside, end)) ++end;
        if (end - start < longest_ && is(Byte::Undecided, end)) return search(string, start);
        if (end - start >= shortest_) return string.substr(start, end - start);
    }
    return std::nullopt;
}

std::optional<std::string_view> TokenPattern::search(std::string_view string, size_t from) const {
    re2::StringPiece match;
    if (!expression_.get().Match(string, from, string.size(), RE2::UNANCHORED, &match, 1)) return std::nullopt;
    return std::string_view(match.data(), match.size());
}

}  // namespace onnxweld
