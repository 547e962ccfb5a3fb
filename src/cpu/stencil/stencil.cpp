#include "cpu/stencil/stencil.h"

#include "base/dtypes.h"

namespace onnxweld::stencil {
namespace {

// A frame this much larger than image and result is mostly waste.
constexpr double kMostFrameGrowth = 16;

// Each tap, and each phase of each line, has an entry in a table or a vector in the frame. The tables are made with the
// plan, before anything has checked that there is memory for the tensors, so they must be small.
constexpr double kMostTableEntries = 1 << 20;

constexpr int64_t kBandLines = 8;

/// Whether consecutive taps down an image read what consecutive lines of results do, a dilation apart.
bool shares_lines(const Window& window) {
    return window.axes.size() >= 2 && window.axes.end()[-2].stride == 1 && window.positions.end()[-2] > 1 &&
           window.taps.end()[-2] > 1;
}

/// Calls `visit(index)` for each point of a grid, if it has any.
template <class Visit>
void for_each_point(const Shape& grid, Visit visit) {
    if (std::ranges::min(grid) <= 0) return;
    Shape index = zeros(grid.size());
    do {
        visit(index);
    } while (advance(index, grid));
}

}  // namespace

bool suits(const Window& window) {
    const WindowAxis& last = window.axes.back();
    double lines = 1;
    for (size_t axis = 0; axis + 1 < window.axes.size(); ++axis)
        lines *= static_cast<double>(window.axes[axis].reach());
    const double frame = lines * static_cast<double>(round_up(last.reach(), last.stride));
    return std::max(lines * static_cast<double>(last.stride), static_cast<double>(window.taps.count())) <=
               kMostTableEntries &&
           frame <= kMostFrameGrowth * static_cast<double>(window.image.count() + window.positions.count());
}

Stencil::Stencil(DType dtype, const Window& window)
    : loops(inner_loops(dtype)), dtype_(dtype), framing_{.axis = window.axes.back()} {
    const WindowAxis& last = window.axes.back();
    framing_.phase_length = round_up(divide_up(last.reach(), last.stride), loops.lanes);
    Shape frame;
    for (const WindowAxis& axis : window.axes) frame.push_back(axis.reach());
    frame.back() = framing_.phase_length * last.stride;
    strides_ = dense_strides(frame);
    size_ = frame.count() + loops.lanes;  // The last vector of a line may reach beyond it.
    list_lines(window);
    list_bands(window);
    list_columns(window);
}

void Stencil::list_lines(const Window& window) {
    Shape reached;
    int64_t corner = 0;
    for (size_t i = 0; i + 1 < window.axes.size(); ++i) {
        const WindowAxis& axis = window.axes[i];
        reached.push_back(std::min(axis.image, axis.reach() - axis.pad_before));
        corner += std::min(axis.pad_before, axis.reach()) * strides_[i];
    }
    reached.push_back(1);
    const Shape in_channel = dense_strides(window.image);
    for_each_point(reached, [&](const Shape& index) {
        framing_.lines.push_back({corner + offset_of(index, strides_), offset_of(index, in_channel)});
    });
}

// Bands may overlap, and then write some results twice.
void Stencil::list_bands(const Window& window) {
    const size_t rank = window.axes.size();
    const int64_t width = window.positions.back();
    const int64_t height = rank < 2 ? 1 : window.positions[rank - 2];
    Shape steps = strides_;  // Between windows.
    for (size_t i = 0; i < rank; ++i) steps[i] *= std::min(window.axes[i].stride, window.axes[i].reach());
    const Shape in_result = dense_strides(window.positions);

    // A long line that stands alone is cut into a band's worth of pieces.
    const bool is_cut = height == 1 && width >= kBandLines * loops.lanes;
    const int64_t spacing = shares_lines(window) ? window.axes[rank - 2].dilation : 1;
    const int64_t line_step = height == 1 ? 0 : steps[rank - 2];
    windows_.frame_step = is_cut ? width / kBandLines : spacing * line_step;
    windows_.result_step = is_cut ? width / kBandLines : std::min(spacing, height) * width;
    windows_.line_length = is_cut ? width - (kBandLines - 1) * windows_.result_step : width;

    Shape planes = window.positions;
    std::fill(planes.end() - std::min<ptrdiff_t>(std::ssize(planes), 2), planes.end(), 1);
    for_each_point(planes, [&](const Shape& plane) {
        for (int64_t first = 0; first < std::min(spacing, height); ++first) {
            const int64_t count = divide_up(height - first, spacing);
            for (int64_t done = 0, lines = 0; done < count; done += lines) {
                lines = count >= kBandLines && count - done > kBandLines / 2 ? kBandLines
                        : count >= kBandLines / 2                            ? kBandLines / 2
                                                                             : 1;
                const int64_t y = first + std::min(done, count - lines) * spacing;
                windows_.bands.push_back({offset_of(plane, steps) + y * line_step,
                                          offset_of(plane, in_result) + y * width, is_cut ? kBandLines : lines});
            }
        }
    });
}

void Stencil::list_columns(const Window& window) {
    const int64_t stride = window.axes.back().stride;
    const Shape in_weights = dense_strides(window.taps);
    Shape taps = window.taps;
    if (shares_lines(window)) {
        windows_.column_taps = std::exchange(taps.end()[-2], 1);
        windows_.tap_step = taps.back();
    }
    for_each_point(taps, [&](const Shape& tap) {
        Shape place = tap;
        for (size_t i = 0; i < tap.size(); ++i) place[i] *= window.axes[i].dilation;
        place.back() = place.back() % stride * framing_.phase_length + place.back() / stride;
        windows_.columns.push_back({offset_of(place, strides_), offset_of(tap, in_weights)});
    });
}

Frame::Frame(const Stencil& stencil, double padding)
    : stencil_(stencil), padding_(padding), memory_(bytes_of(stencil.dtype_, {stencil.size_})) {
    with_float_type(stencil.dtype_,
                    [&]<class T>() { std::fill_n(memory_.data<T>(), stencil.size_, static_cast<T>(padding)); });
}

}  // namespace onnxweld::stencil
