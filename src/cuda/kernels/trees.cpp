// A team takes one row, and its lanes share the trees. With many rows a team is one thread, so a warp walks one tree at
// a time and reads its top splits once. Its threads would each read a feature from another cache line, so a block
// first *stages* its rows in shared memory, where each has a bank of its own.
#include <algorithm>

#include "base/dtypes.h"
#include "cpu/trees/splits.h"
#include "cuda/kernels/classifiers.h"

namespace onnxweld::cuda {
namespace {

// A thread keeps the scores of this many targets, and walks the trees again for the next ones.
constexpr int64_t kMostTargetsAtOnce = 32;

// This leaves room for several blocks on a multiprocessor. Rows are staged if a warp's worth of them fit.
constexpr int64_t kStagedBytes = 16 << 10;

static_assert(sizeof(Split<float>) == 16 && sizeof(Split<double>) == 24 && sizeof(CategorySet) == 20);

// The structs are those of cpu/trees/splits.h.
constexpr std::string_view kWalk = R"cuda(
    struct alignas(sizeof(T) == 4 ? 16 : 8) Split {
        union { T threshold; uint32 set; };
        uint32 feature : 30, is_set : 1, nan_is_low : 1;
        int low, high;
    };
    struct CategorySet { uint8 bits[16]; int first; };

    __shared__ T staged[kStagedCells];
    const auto leaf_of = [&](int link, Index row) {
        while (link >= 0) {
            const Split split = reinterpret_cast<const Split*>(splits)[link];
            const T x = kStages ? staged[split.feature * team.count + team.number] : features[row * width + split.feature];
            bool is_high = x != x ? !split.nan_is_low : !(x <= split.threshold);
            if (kHasSets && split.is_set) {
                const CategorySet& set = reinterpret_cast<const CategorySet*>(sets)[split.set];
                const int whole = op::Abs(x) < T(1 << 24) ? int(x) : 0;
                const uint32 at = whole - set.first;
                is_high = T(whole) == x && at < 128 && (set.bits[at / 8] >> at % 8 & 1);
            }
            link = is_high ? split.high : split.low;
        }
        return ~link;
    };

    // For a minimum or a maximum, NaN means that there has been no vote.
    enum Aggregate { kSum, kMin, kMax };
    const auto with = [](double a, double b) { return kAggregate == kSum ? a + b : kAggregate == kMin ? fmin(a, b) : fmax(a, b); };
    FOR_EACH_BLOCK(block, blocks * batches) {
        const Index row = block % blocks * team.count + team.number, first = block / blocks * kTargets;
        if (kStages) {
            __syncthreads();
            for (Index feature = team.lane; row < rows && feature < tested; feature += lanes) {
                staged[feature * team.count + team.number] = features[row * width + feature];
            }
            __syncthreads();
        }
        double totals[kTargets];
        for (double& total : totals) total = kAggregate == kSum ? 0 : __longlong_as_double(-1);
        for (Index tree = team.lane; row < rows && tree < trees; tree += lanes) {
            const int leaf = leaf_of(roots[tree], row);
            for (uint32 vote = vote_starts[leaf]; vote < vote_starts[leaf + 1]; ++vote) {
                const uint32 target = vote_targets[vote] - uint32(first);
                if (target < kTargets) totals[target] = with(totals[target], vote_weights[vote]);
            }
        }
        for (int target = 0; target < kTargets && first + target < targets; ++target) {
            const double total = team.combine(totals[target], with);
            if (row >= rows || team.lane != 0) continue;
            scores[row * targets + first + target] = kAggregate != kSum && total != total ? 0 : total;
        }
    })cuda";

}  // namespace

DeviceForest::DeviceForest(const Gpu& gpu, Forest forest, DType dtype) : gpu_(gpu), aggregate_(forest.aggregate) {
    with_float_type(dtype, [&]<class T>() {
        merge_repeated_trees(forest);
        const SplitForest<T> compact = split_forest<T>(forest);
        trees_ = std::ssize(compact.roots);
        features_ = compact.features;
        roots_ = upload(gpu, compact.roots);
        splits_ = upload(gpu, compact.splits);
        sets_ = upload(gpu, compact.sets);
    });
    std::vector<uint32_t> targets;
    std::vector<double> weights;
    for (const Vote vote : forest.leaves.items) {
        targets.push_back(uint32_t{vote.target});
        weights.push_back(double{vote.weight});
    }
    vote_starts_ = upload(gpu, forest.leaves.starts);
    vote_targets_ = upload(gpu, targets);
    vote_weights_ = upload(gpu, weights);
}

Task DeviceForest::lay_out(Operands operands) const {
    const int64_t rows = operands[0].shape[0];
    const int64_t width = operands[0].shape[1];
    const int64_t targets = operands[1].shape[1];
    if (width < features_) fail<InputError>("the trees read feature {}, and a row has only {}", features_ - 1, width);
    const int64_t cells = kStagedBytes / static_cast<int64_t>(size_of(operands[0].dtype));
    const int64_t fitting = cells / std::max<int64_t>(features_, 1);
    const bool stages = fitting >= kWarpThreads;
    // A tree is several elements' worth of work.
    const Teams teams(rows, 4 * trees_, false, stages ? fitting : kBlockThreads);
    const int64_t batches = divide_up(targets, kMostTargetsAtOnce);

    Launch launch(gpu_, "trees", operands);
    launch.type("T", operands[0].dtype).operand("features", 0).operand("scores", 1).teams(teams);
    launch.table("roots", "int32", roots_).table("splits", "void", splits_).table("sets", "void", sets_);
    launch.table("vote_starts", "uint32", vote_starts_).table("vote_targets", "uint32", vote_targets_);
    launch.table("vote_weights", "double", vote_weights_);
    launch.constant("kAggregate", static_cast<int64_t>(aggregate_))
        .constant("kTargets", std::min(targets, kMostTargetsAtOnce));
    launch.constant("kStages", int{stages}).constant("kStagedCells", stages ? cells : 1).size("tested", features_);
    launch.constant("kHasSets", int{sets_.count() > 0});
    launch.size("rows", rows).size("width", width).size("targets", targets).size("trees", trees_);
    return launch.size("blocks", teams.blocks).size("batches", batches).code(kWalk).in_blocks(teams.blocks * batches);
}

}  // namespace onnxweld::cuda
