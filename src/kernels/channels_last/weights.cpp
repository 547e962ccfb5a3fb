// Weights that are being trained are packed at every call, so they are transposed by vectors where their strides allow.
#include "base/thread_pool.h"
#include "kernels/channels_last/problem.h"

namespace onnxweld::channels_last {
namespace {

// The rows that are transposed at once. They stay in the first-level cache until they are put in their places.
constexpr int64_t kRowsAtOnce = 96;

class Packer {
  public:
    Packer(PackedMatrix& matrix, bool transforms, const Operand& layout)
        : matrix_(matrix),
          transforms_(transforms),
          shape_(layout.shape),
          strides_(layout.strides),
          taps_(shape_.count(2, 4)),
          is_reversed_(strides_[2] < 0 && strides_[3] < 0),
          has_even_taps_(shape_[2] == 1 || strides_[2] == shape_[3] * strides_[3]),
          block_channels_(divide_up(kRowsAtOnce, taps_)) {}

    void pack(const float* data) const {
        const int64_t panel = matrix_.micro().panel_width;
        const int64_t blocks = divide_up(shape_[1], block_channels_);
        const int64_t elements = block_channels_ * taps_ * panel;
        parallel_for(divide_up(shape_[0], panel) * blocks, static_cast<double>(elements),
                     [&](int64_t first, int64_t last) {
                         const Scratch rows(bytes_of(DType::Float32, {elements}));
                         for (int64_t block = first; block < last; ++block) {
                             const int64_t filter = block / blocks * panel;
                             const int64_t channel = block % blocks * block_channels_;
                             const Interval channels{channel, std::min(channel + block_channels_, shape_[1])};
                             transpose(rows.data<float>(), data, filter, channels);
                             place(rows.data<float>(), filter, channels);
                         }
                     });
    }

  private:
    /// Writes a row of a panel for each channel and tap. Reversed taps are taken from the last, as they lie in memory.
    void transpose(float* to, const float* data, int64_t filter, Interval channels) const {
        const MicroKernel& micro = matrix_.micro();
        const int64_t filters = std::min(micro.panel_width, shape_[0] - filter);
        const int64_t sign = is_reversed_ ? -1 : 1;
        const int64_t step = taps_ == 1 ? strides_[1] : sign * strides_[3];
        const bool is_one_run = has_even_taps_ && strides_[1] == taps_ * step;
        const int64_t run = is_one_run ? channels.size() * taps_ : has_even_taps_ ? taps_ : shape_[3];
        data += filter * strides_[0] + channels.first * strides_[1];
        if (is_reversed_) data += (shape_[2] - 1) * strides_[2] + (shape_[3] - 1) * strides_[3];
        for (int64_t row = 0; row < channels.size() * taps_; row += run) {
            const float* from = data + row / taps_ * strides_[1] + sign * (row % taps_ / shape_[3]) * strides_[2];
            micro.pack(to + row * matrix_.width_at(filter), from, run, filters, {step, strides_[0]});
        }
    }

    void place(const float* rows, int64_t filter, Interval channels) const {
        const int64_t width = matrix_.width_at(filter);
        const int64_t to_stride = shape_[1] * width;
        const int64_t from_stride = is_reversed_ ? -width : width;
        if (is_reversed_) rows += (taps_ - 1) * width;
        for (int64_t channel = channels.first; channel < channels.last; ++channel, rows += taps_ * width) {
            auto* const to = static_cast<float*>(matrix_.at(channel, filter));
            if (transforms_) {
                micro_.transform_weights(to, to_stride, rows, from_stride, width);
                continue;
            }
            for (int64_t tap = 0; tap < taps_; ++tap)
                std::copy_n(rows + tap * from_stride, width, to + tap * to_stride);
        }
    }

    PackedMatrix& matrix_;
    const Micro& micro_ = find_micro();
    bool transforms_;
    Shape shape_;
    Shape strides_;
    int64_t taps_;
    bool is_reversed_;    ///< As the weights are in the gradient of the images.
    bool has_even_taps_;  ///< Whether one stride leads from each tap to the next.
    int64_t block_channels_;
};

}  // namespace

Weights::Weights(Method method, const float* data, const Operand& layout) {
    const int64_t filters = layout.shape[0];
    const int64_t width = layout.shape[3];
    const int64_t taps = layout.shape[2] * width;
    if (method != Method::Depthwise) {
        const bool transforms = method == Method::Winograd;
        matrix_.emplace(DType::Float32, (transforms ? kFrequencies : taps) * layout.shape[1], filters);
        Packer(*matrix_, transforms, layout).pack(data);
        return;
    }
    taps_.resize(static_cast<size_t>(taps * filters));
    for (int64_t tap = 0; tap < taps; ++tap) {
        const float* from = data + tap / width * layout.strides[2] + tap % width * layout.strides[3];
        for (int64_t filter = 0; filter < filters; ++filter)
            taps_[tap * filters + filter] = from[filter * layout.strides[0]];
    }
}

}  // namespace onnxweld::channels_last
