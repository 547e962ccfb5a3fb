// Counting n-grams. The pool becomes a trie whose edges are in one hash table, so a row costs a look-up for each token
// and one for each step along a prefix that the pool has, however large the pool is.
#include <algorithm>
#include <unordered_map>

#include "base/thread_pool.h"
#include "ops/rules.h"
#include "ops/simple_kernel.h"

namespace onnxweld {
namespace {

constexpr double kCyclesPerToken = 100;

/// `Token` is `std::string` or `int64_t`.
template <class Token>
class NgramTrie {
  public:
    static constexpr uint32_t kRoot = 0;
    static constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();

    /// The n-grams are numbered in the order that they are added.
    void add(std::span<const Token> ngram) {
        uint32_t node = kRoot;
        for (const Token& token : ngram) {
            const uint32_t id = ids_.try_emplace(token, ids_.size()).first->second;
            node = edges_.try_emplace(edge(node, id), edges_.size() + 1).first->second;
        }
        ending_at_.resize(edges_.size() + 1);
        ending_at_[node].push_back(size_++);
    }

    size_t size() const { return size_; }

    /// kNone if no n-gram has the token.
    uint32_t id_of(const Token& token) const {
        const auto found = ids_.find(token);
        return found == ids_.end() ? kNone : found->second;
    }

    /// kNone if no n-gram goes on that way.
    uint32_t next(uint32_t node, uint32_t id) const {
        const auto found = id == kNone ? edges_.end() : edges_.find(edge(node, id));
        return found == edges_.end() ? kNone : found->second;
    }

    std::span<const uint32_t> ending_at(uint32_t node) const { return ending_at_[node]; }

  private:
    static uint64_t edge(uint32_t node, uint32_t id) { return uint64_t{node} << 32 | id; }

    std::unordered_map<Token, uint32_t> ids_;
    std::unordered_map<uint64_t, uint32_t> edges_;
    std::vector<std::vector<uint32_t>> ending_at_;
    uint32_t size_ = 0;
};

/// `starts` are where the 1-grams, the 2-grams and so on begin in the pool.
template <class Token>
NgramTrie<Token> trie_of(std::span<const Token> pool, const std::vector<int64_t>& starts) {
    NgramTrie<Token> trie;
    for (size_t length = 1; length <= starts.size(); ++length) {
        const auto start = static_cast<size_t>(starts[length - 1]);
        const size_t end = length < starts.size() ? static_cast<size_t>(starts[length]) : pool.size();
        if (start > end || end > pool.size() || (end - start) % length != 0) {
            fail<ModelError>("ngram_counts does not cut the pool of {} into whole {}-grams", pool.size(), length);
        }
        for (size_t first = start; first < end; first += length) trie.add(pool.subspan(first, length));
    }
    return trie;
}

template <class Token>
class Vectoriser {
  public:
    Vectoriser(const Attributes& attributes, std::span<const Token> pool)
        : trie_(trie_of(pool, attributes.integers("ngram_counts"))),
          columns_(attributes.integers("ngram_indexes")),
          weights_(attributes.reals("weights")),
          mode_(static_cast<Mode>(attributes.choice("mode", {"TF", "IDF", "TFIDF"}))),
          shortest_(attributes.integer("min_gram_length")),
          longest_(attributes.integer("max_gram_length")),
          most_skipped_(attributes.integer("max_skip_count")) {
        if (shortest_ < 1 || longest_ < shortest_) {
            fail<ModelError>("no n-gram has from {} to {} tokens", shortest_, longest_);
        }
        if (most_skipped_ < 0) fail<ModelError>("max_skip_count must not be negative, and is {}", most_skipped_);
        if (trie_.size() > columns_.size()) {
            fail<ModelError>("the pool has {} n-grams, and ngram_indexes only {}", trie_.size(), columns_.size());
        }
        if (weights_.empty() || mode_ == Mode::Tf) weights_.assign(columns_.size(), 1);
        if (weights_.size() != columns_.size()) {
            fail<ModelError>("there are {} weights for {} ngram_indexes", weights_.size(), columns_.size());
        }
    }

    template <class Element>
    void run(const Array& tokens, const Array& scores) const {
        const int64_t length = tokens.shape.back();
        const int64_t width = scores.shape.back();
        const double cycles = kCyclesPerToken * static_cast<double>(length) + static_cast<double>(width) / 8;
        parallel_for(scores.shape.count() / width, cycles, [&](int64_t first, int64_t last) {
            std::vector<uint32_t> ids(length);
            std::vector<uint32_t> found;
            for (int64_t row = first; row < last; ++row) {
                for (int64_t i = 0; i < length; ++i) ids[i] = trie_.id_of(tokens.data<Element>()[row * length + i]);
                find_ngrams(ids, found);
                score(found, std::span(scores.data<float>() + row * width, width));
            }
        });
    }

  private:
    using Trie = NgramTrie<Token>;
    enum class Mode : uint8_t { Tf, Idf, TfIdf };

    /// Sets `found` to the number of each n-gram, once for each time that it occurs.
    void find_ngrams(std::span<const uint32_t> ids, std::vector<uint32_t>& found) const {
        found.clear();
        const auto count = [&](uint32_t node, int64_t length) {
            if (length >= shortest_) std::ranges::copy(trie_.ending_at(node), std::back_inserter(found));
        };
        const int64_t size = std::ssize(ids);
        for (int64_t start = 0; start < size; ++start) {
            const uint32_t head = trie_.next(Trie::kRoot, ids[start]);
            if (head == Trie::kNone) continue;
            count(head, 1);
            for (int64_t step = 1; longest_ > 1 && step - 1 <= most_skipped_ && start + step < size; ++step) {
                uint32_t node = head;
                for (int64_t length = 2, at = start + step; length <= longest_ && at < size; ++length, at += step) {
                    node = trie_.next(node, ids[at]);
                    if (node == Trie::kNone) break;
                    count(node, length);
                }
            }
        }
    }

    /// Each weight is multiplied by its count, since adding it that many times would gather rounding errors.
    void score(std::vector<uint32_t>& found, std::span<float> row) const {
        std::ranges::fill(row, 0.0F);
        std::ranges::sort(found);
        for (auto first = found.begin(); first != found.end();) {
            const auto last = std::upper_bound(first, found.end(), *first);
            const float weight = weights_[*first];
            float& total = row[columns_[*first]];
            total = mode_ == Mode::Idf ? weight : total + weight * static_cast<float>(last - first);
            first = last;
        }
    }

    Trie trie_;
    std::vector<int64_t> columns_;
    std::vector<float> weights_;
    Mode mode_;
    int64_t shortest_;
    int64_t longest_;
    int64_t most_skipped_;
};

template <class Element, class Token>
Kernel kernel_for(const KernelCall& c, const std::vector<Token>& pool) {
    if (pool.empty()) fail<ModelError>("it has no pool for tokens of {}", c.dtype(0));
    return simple_kernel(c, [vectoriser = Vectoriser<Token>(c.attributes, pool)](const Arrays& a) {
        vectoriser.template run<Element>(a.in(0), a.out(0));
    });
}

const Register kTfIdfVectorizer(Op{
    .name = "TfIdfVectorizer",
    .since = 9,
    .infer =
        [](const Call& c) {
            if (c.dtype(0) != DType::String) expect_indices(c, 0);
            expect_rank(c, 0, 1, 2);
            const std::vector<int64_t>& columns = c.attributes.integers("ngram_indexes");
            if (columns.empty() || std::ranges::min(columns) < 0) {
                fail<ModelError>("ngram_indexes must have at least one index, and none that is negative");
            }
            Type scores{DType::Float32, c.dims(0)};
            scores.dims.back() = Dim(std::ranges::max(columns)) + 1;
            return scores;
        },
    .by_row = [](const Call& c, size_t) { return c.rank(0) == 2; },
    .kernel =
        [](const KernelCall& c) {
            if (c.dtype(0) == DType::String) return kernel_for<std::string>(c, c.attributes.strings("pool_strings"));
            const std::vector<int64_t>& pool = c.attributes.integers("pool_int64s");
            return c.dtype(0) == DType::Int32 ? kernel_for<int32_t>(c, pool) : kernel_for<int64_t>(c, pool);
        },
});

}  // namespace
}  // namespace onnxweld
