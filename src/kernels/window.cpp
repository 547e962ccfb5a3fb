#include "kernels/window.h"

namespace onnxweld {

Window WindowRule::place(const Shape& image, const Shape& taps, const Shape& positions) const {
    const auto spatial = [&](const Shape& shape) { return Shape(std::span(shape.end() - axes.size(), shape.end())); };
    Window window{{}, spatial(image), spatial(taps), spatial(positions)};
    for (size_t i = 0; i < axes.size(); ++i) {
        WindowAxis axis{axes[i], window.image[i], window.taps[i], window.positions[i]};
        if (padding != Padding::Given) {
            const int64_t total = std::max<int64_t>(axis.reach() + axis.unreached - axis.image, 0);
            axis.pad_before = padding == Padding::MoreAfter ? total / 2 : total - total / 2;
            axis.pad_after = total - axis.pad_before;
        }
        window.axes.push_back(axis);
    }
    return window;
}

TapRuns::TapRuns(const Window& window) : window_(window) {
    const WindowAxis& last = window.axes.back();
    for (int64_t tap = 0; tap < last.taps; ++tap) inside_.push_back(last.positions_inside(tap));
}

void TapRuns::select(Interval positions) {
    lines_.clear();
    for (int64_t position = positions.first; position < positions.last; position += lines_.back().count) {
        const Shape start = index_at(position, window_.positions);
        const int64_t count = std::min(window_.positions.back() - start.back(), positions.last - position);
        lines_.push_back({start, position - positions.first, count});
    }
    runs_.clear();
    starts_.assign(1, 0);
    Shape tap = zeros(window_.axes.size());
    do {
        for (const Line& line : lines_) add_run(line, tap);
        starts_.push_back(runs_.size());
    } while (advance(tap, window_.taps));
}

void TapRuns::add_run(const Line& line, const Shape& tap) {
    const Interval inside = inside_[tap.back()];
    const int64_t first = std::max(line.start.back(), inside.first);
    const int64_t last = std::min(line.start.back() + line.count, inside.last);
    if (first >= last) return;
    int64_t offset = 0;
    for (size_t i = 0; i < tap.size(); ++i) {
        const WindowAxis& axis = window_.axes[i];
        const int64_t coordinate = axis.coordinate(i + 1 == tap.size() ? first : line.start[i], tap[i]);
        if (coordinate < 0 || coordinate >= axis.image) return;
        offset = offset * axis.image + coordinate;
    }
    runs_.push_back({line.in_row + first - line.start.back(), offset, last - first});
}

}  // namespace onnxweld
