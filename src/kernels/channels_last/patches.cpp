// A block of pixels, each with all that its window reads as one row, times the weights. A window of one tap reads the
// image where it lies.
#include "base/thread_pool.h"
#include "kernels/channels_last/problem.h"

namespace onnxweld::channels_last {
namespace {

// Weights up to this size stay in the second-level cache, so a block may be small, and take all the filters.
constexpr int64_t kMostResidentWeights = 64 << 10;

// A block of results that stays in the first-level cache until its epilogue.
constexpr int64_t kSmallBlockElements = 4096;

// Larger weights come from memory once a block, so a block is as large as the second-level cache lets its patches be.
constexpr int64_t kMostPatchElements = 160 << 10;
constexpr int64_t kLeastLargeBlock = 72;
constexpr int64_t kMostBlockPixels = 216;

// A multiple of every micro-kernel's rows.
constexpr int64_t kPixelMultiple = 24;

class PatchProduct {
  public:
    explicit PatchProduct(Problem problem)
        : problem_(std::move(problem)),
          pixels_(problem_.batch * problem_.rows.positions * problem_.columns.positions),
          depth_(problem_.rows.taps * problem_.columns.taps * problem_.channels),
          reads_in_place_(is_pointwise(problem_.rows) && is_pointwise(problem_.columns)) {
        const bool is_resident = depth_ * problem_.filters <= kMostResidentWeights;
        block_filters_ =
            std::min(problem_.filters, is_resident ? Epilogue::kMostColumns : matrix().micro().panel_width);
        const int64_t wanted = is_resident ? kSmallBlockElements / block_filters_
                                           : std::max(kMostPatchElements / depth_, kLeastLargeBlock);
        const int64_t most = round_up(std::min(wanted, kMostBlockPixels), kPixelMultiple);
        block_pixels_ =
            std::min(pixels_, round_up(divide_up(pixels_, divide_up(pixels_, most)), is_resident ? kPixelMultiple : 6));
        problem_.cut(block_pixels_, block_filters_);
    }

    Executor executor() const { return problem_.executor(); }

    void operator()(Addresses operands) const {
        const int64_t blocks = divide_up(pixels_, block_pixels_) * divide_up(problem_.filters, block_filters_);
        const auto cycles = static_cast<double>(block_pixels_ * block_filters_ * depth_) /
                            static_cast<double>(2 * matrix().micro().lanes);
        parallel_for(blocks, cycles, [&](int64_t first, int64_t last) { run_blocks(operands, first, last); });
    }

  private:
    static bool is_pointwise(const WindowAxis& axis) {
        return axis.taps == 1 && axis.stride == 1 && axis.positions == axis.image && axis.pad_before == 0;
    }

    const PackedMatrix& matrix() const { return problem_.recipe->weights->matrix(); }

    void run_blocks(Addresses operands, int64_t first, int64_t last) const {
        const Scratch patches(reads_in_place_ ? 0 : bytes_of(DType::Float32, {block_pixels_, depth_}));
        Problem::Writer writer(problem_, operands);
        const int64_t filter_blocks = divide_up(problem_.filters, block_filters_);
        for (int64_t block = first; block < last; ++block) {
            const int64_t pixel = block / filter_blocks * block_pixels_;
            const int64_t filter = block % filter_blocks * block_filters_;
            const Interval pixels{pixel, std::min(pixel + block_pixels_, pixels_)};
            const Interval filters{filter, std::min(filter + block_filters_, problem_.filters)};
            if (!reads_in_place_ && (block == first || filter == 0)) gather(operands, pixels, patches.data<float>());
            const float* rows = reads_in_place_ ? problem_.input_at(operands, 0, 0, pixel) : patches.data<float>();
            multiply_packed(matrix(), {0, depth_}, filters, rows, depth_, pixels.size(), writer.block());
            writer.finish(pixels, filters);
        }
    }

    /// A line of the result at a time.
    void gather(Addresses operands, Interval pixels, float* to) const {
        const WindowAxis& rows = problem_.rows;
        const int64_t width = problem_.columns.positions;
        for (int64_t pixel = pixels.first, count = 0; pixel < pixels.last; pixel += count, to += count * depth_) {
            const int64_t line = pixel / width;
            const Interval positions{pixel % width, std::min(pixel % width + pixels.last - pixel, width)};
            count = positions.size();
            for (int64_t tap = 0; tap < rows.taps; ++tap) {
                const int64_t y = rows.coordinate(line % rows.positions, tap);
                const float* from =
                    y >= 0 && y < rows.image ? problem_.input_at(operands, line / rows.positions, y, 0) : nullptr;
                problem_.recipe->micro.gather_line(to + tap * (depth_ / rows.taps), depth_, from, problem_.channels,
                                                   problem_.columns, positions);
            }
        }
    }

    Problem problem_;
    int64_t pixels_;
    int64_t depth_;
    bool reads_in_place_;
    int64_t block_pixels_;
    int64_t block_filters_;
};

}  // namespace

Task multiply_patches(Problem problem) {
    return task_of(PatchProduct(std::move(problem)));
}

}  // namespace onnxweld::channels_last
