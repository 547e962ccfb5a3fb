// Rows are scored a block at a time. A block of a few rows is walked from the roots, through many trees at once. A
// larger one is swept through the crowns, and walked only from those exits that are not leaves.
#include "kernels/forest.h"

#include <algorithm>

#include "base/dtypes.h"
#include "base/memory.h"
#include "base/shapes.h"
#include "base/thread_pool.h"
#include "kernels/forest_sweep.h"
#include "kernels/forest_votes.h"

namespace onnxweld {
namespace {

// Rough costs in cycles, of a test on a vector of rows, of a row of a column, and of finding that a value is not NaN.
constexpr double kTestCycles = 2;
constexpr double kColumnCycles = 2;
constexpr double kNanCheckCycles = 0.25;

/// A plan takes this many of a task's flops as a cycle.
constexpr double kFlopsPerCycle = 16;

template <class T>
class Scorer final : public ForestScorer {
  public:
    explicit Scorer(const Forest& forest)
        : forest_(split_forest<T>(forest)),
          votes_(forest),
          crowns_(cut_crowns(forest_, votes_.single_votes(), sweep_.lanes)),
          walked_crowns_(std::ranges::count(crowns_.crowns, std::optional<uint32_t>(), &Crown::first_weight)) {}

    Task lay_out(const Operand& rows, const Operand& scores) const override {
        if (rows.shape[1] < forest_.features) {
            fail<InputError>("the trees read feature {}, and a row has only {}", forest_.features - 1, rows.shape[1]);
        }
        return with_float_type(scores.dtype, [&]<class Score>() {
            return task<Score>(static_cast<size_t>(rows.shape[0]), static_cast<size_t>(rows.shape[1]),
                               static_cast<size_t>(scores.shape[1]));
        });
    }

  private:
    /// Cursors on their way to being counted.
    class Walker {
      public:
        Walker(const Scorer& scorer, const RowBlock<T>& block, const Tally& tally)
            : scorer_(scorer), block_(block), tally_(tally) {}

        /// The cursors, with room for `count` more.
        Cursors& with_room(size_t count) {
            if (walking_.count + count > Cursors::kMost) finish();
            return walking_;
        }

        void finish() {
            if (walking_.count == 0) return;
            if (!may_have_nan_) may_have_nan_ = scorer_.may_have_nan(block_);
            scorer_.walk_.walk(scorer_.forest_, block_, *may_have_nan_, walking_, arrived_);
            scorer_.votes_.count(arrived_, tally_);
        }

      private:
        const Scorer& scorer_;
        const RowBlock<T>& block_;
        const Tally& tally_;
        std::optional<bool> may_have_nan_;
        Cursors walking_;
        Cursors arrived_;
    };

    template <class Score>
    Task task(size_t rows, size_t width, size_t targets) const {
        const auto blocks = static_cast<int64_t>(divide_up(rows, kBlockRows));
        const size_t block_rows = std::min(rows, kBlockRows);
        const double cycles = std::min(walk_cycles(block_rows), sweep_cycles(block_rows));
        const auto run = [=, this](Addresses addresses) {
            parallel_for(blocks, cycles, [&](int64_t first, int64_t last) {
                for (size_t row = first * kBlockRows; row < last * kBlockRows; row += kBlockRows) {
                    const RowBlock<T> block{static_cast<const T*>(addresses[0]) + row * width,
                                            std::min(kBlockRows, rows - row), width};
                    score(block, static_cast<Score*>(addresses[1]) + row * targets);
                }
            });
        };
        return {run, static_cast<double>(blocks) * cycles * kFlopsPerCycle};
    }

    double walk_cycles(size_t rows) const { return path_cycles(rows, crowns_.steps_from_roots, forest_.roots.size()); }

    double sweep_cycles(size_t rows) const {
        if (sweep_.lanes == 0) return std::numeric_limits<double>::infinity();
        const size_t vectors = divide_up(rows, sweep_.lanes);
        return kTestCycles * static_cast<double>(vectors * crowns_.tests.items.size()) +
               kColumnCycles * static_cast<double>(std::max(rows, sweep_.lanes / 2) * crowns_.column_count()) +
               path_cycles(rows, crowns_.steps_from_exits, walked_crowns_);
    }

    double path_cycles(size_t rows, double steps, size_t trees) const {
        return static_cast<double>(rows) *
               (steps * ForestWalk<T>::kStepCycles + static_cast<double>(trees) * votes_.cycles());
    }

    /// Steps are faster where no value is NaN, but very wide rows are not worth searching.
    bool may_have_nan(const RowBlock<T>& block) const {
        return static_cast<double>(block.width) * kNanCheckCycles > crowns_.steps_from_roots ||
               walk_.has_nan(block.data, block.count * block.width);
    }

    template <class Score>
    void score(const RowBlock<T>& block, Score* scores) const {
        const bool sweeps = sweep_cycles(block.count) < walk_cycles(block.count);
        const size_t span = sweeps ? round_up(block.count, sweep_.lanes) : block.count;
        const Scratch memory(votes_.tally_bytes(span));
        const Tally tally = votes_.start(memory.data<double>(), span);
        Walker walker(*this, block, tally);
        if (sweeps) {
            sweep(block, tally, walker);
        } else {
            start_at_roots(block.count, walker);
        }
        walker.finish();
        votes_.finish(tally, block.count, scores);
    }

    void start_at_roots(size_t rows, Walker& walker) const {
        const std::span<const Link> roots = forest_.roots;
        const size_t trees_at_once = Cursors::kMost / rows;
        for (size_t first = 0; first < roots.size(); first += trees_at_once) {
            const auto trees = roots.subspan(first, std::min(trees_at_once, roots.size() - first));
            Cursors& cursors = walker.with_room(trees.size() * rows);
            for (size_t row = 0; row < rows; ++row) {
                std::ranges::copy(trees, cursors.links + cursors.count);
                std::fill_n(cursors.rows + cursors.count, trees.size(), row);
                cursors.count += trees.size();
            }
        }
    }

    void sweep(const RowBlock<T>& block, const Tally& tally, Walker& walker) const {
        constexpr size_t kGroup = Crowns<T>::kGroup;
        const size_t span = tally.rows;
        const Scratch memory((kGroup + crowns_.column_count()) * span);
        auto* const group_exits = memory.data<uint8_t>();
        uint8_t* const columns = group_exits + kGroup * span;
        sweep_.fill_columns(crowns_, block, span, columns);
        for (size_t i = 0; i < crowns_.crowns.size(); ++i) {
            if (i % kGroup == 0)
                sweep_.find_exits(crowns_, forest_.sets.data(), i / kGroup, columns, span, group_exits);
            const Crown& crown = crowns_.crowns[i];
            const uint8_t* const exits = group_exits + i % kGroup * span;
            if (crown.first_weight) {
                sweep_.add_weights(&crowns_.weights[*crown.first_weight], crown.exit_count, exits, block.count,
                                   &tally.at(0, crown.target));
            } else {
                sweep_.add_cursors(&crowns_.exits[crown.first_exit], crown.exit_count, exits, block.count,
                                   walker.with_room(block.count));
            }
        }
    }

    ForestWalk<T> walk_ = forest_walk<T>();
    CrownSweep<T> sweep_ = crown_sweep<T>();
    SplitForest<T> forest_;
    LeafVotes votes_;
    Crowns<T> crowns_;
    size_t walked_crowns_;
};

}  // namespace

std::unique_ptr<const ForestScorer> ForestScorer::compile(const Forest& forest, DType dtype) {
    return with_float_type(
        dtype, [&]<class T>() -> std::unique_ptr<const ForestScorer> { return std::make_unique<Scorer<T>>(forest); });
}

}  // namespace onnxweld
