#include "kernels/channels_last/shares.h"

#include <algorithm>
#include <atomic>
#include <vector>

namespace onnxweld::channels_last {
namespace {

/// On a cache line of its own.
struct alignas(64) Progress {
    std::atomic<int64_t> pieces_taken = 0;
    int64_t pieces_taken_by_owner = 0;
    std::atomic<int64_t> pieces_taken_by_others = 0;
};

}  // namespace

void run_in_shares(int64_t count, int64_t most_pieces, const std::function<void(int64_t, int64_t)>& body) {
    const int64_t shares = std::min<int64_t>(ThreadBudget::current(), count);
    std::vector<Progress> progress(static_cast<size_t>(shares));
    const auto run_share = [&](int64_t share, bool is_own) {
        const int64_t first = share * count / shares;
        const int64_t size = (share + 1) * count / shares - first;
        const int64_t pieces = std::min(most_pieces, size);
        Progress& made = progress[share];
        while (made.pieces_taken < pieces) {
            if (made.pieces_taken++ >= pieces) break;  // Another thread came between.
            const int64_t piece = is_own ? made.pieces_taken_by_owner++ : pieces - ++made.pieces_taken_by_others;
            body(first + piece * size / pieces, first + (piece + 1) * size / pieces);
        }
    };
    share_among_threads(shares, [&](int64_t own, int64_t /*last*/) {
        for (int64_t i = 0; i < shares; ++i) run_share((own + i) % shares, i == 0);
    });
}

}  // namespace onnxweld::channels_last
