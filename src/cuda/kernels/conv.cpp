// A convolution is an implicit GEMM: the weights of a group times the windows of all the batch's pixels, which are
// gathered as the tiles are loaded. If the tiles are too few to fill the GPU, the depth is cut into *parts*, and a
// second launch adds up their sums. With too few filters for a tile, as in a depthwise layer, a team sums each result
// directly.
#include <algorithm>

#include "base/dtypes.h"
#include "cuda/kernels/windows.h"

namespace onnxweld::cuda {
namespace {

constexpr int64_t kConvTileSide = 64;
constexpr int64_t kLeastTiledFilters = 8;

// The depth is cut until there are about this many blocks, or the parts are this short.
constexpr int64_t kEnoughConvBlocks = 512;
constexpr int64_t kLeastPartDepth = 64;
static_assert(kEnoughConvBlocks * kConvTileSide * kConvTileSide * sizeof(double) <= kWorkspaceBytes);

// So few taps along an axis are part of the text, which makes dividing by them cheap.
constexpr int64_t kMostFixedTaps = 11;

// A *term* is one channel of a group at one tap.
constexpr std::string_view kTerms = R"cuda(
    const auto weight_at = [&](Index group, Index filter, Index term) {
        const Index channel = term / tap_count, whole_filter = group * filters + filter;
        const Index offset = kIsTransposed ? (group * channels + channel) * weights_outer + filter * weights_inner
                                           : whole_filter * weights_outer + channel * weights_inner;
        return T(weights[offset + Coordinates(term % tap_count, taps).dot(weights_strides)]) - zero_of(whole_filter);
    };

    // Sets `value` and returns true, unless the term is outside the images.
    const auto read = [&](Index sample, Index group, const auto& at, Index term, T& value) {
        const Coordinates tap(term % tap_count, taps);
        Index offset = sample * images_outer + (group * channels + term / tap_count) * images_inner;
#pragma unroll
        for (int axis = 0; axis < kRank; ++axis) {
            const Index reach = tap[axis] * dilation[axis] - pad[axis];
            const Index source = kIsTransposed ? (at[axis] - reach) / stride[axis] : at[axis] * stride[axis] + reach;
            if (source < 0 || source >= (kIsTransposed ? positions : image)[axis]) return false;
            if (kIsTransposed && source * stride[axis] + reach != at[axis]) return false;
            offset += source * images_strides[axis];
        }
        value = T(images[offset]) - images_zero;
        return true;
    };

    // Some terms of one result. Padding is zeros, but a transposed convolution has no term where no tap lands.
    const auto sum_terms = [&](Index sample, Index group, Index filter, Index pixel, Index first, Index end, Index step) {
        const Coordinates at(pixel, kIsTransposed ? image : positions);
        T sum = 0;
        for (Index term = first; term < end; term += step) {
            T value = 0;
            if (read(sample, group, at, term, value) || !kIsTransposed) {
                sum = op::MulAdd(weight_at(group, filter, term), value, sum);
            }
        }
        return sum;
    };)cuda";

constexpr std::string_view kTiled = R"cuda(
    FOR_EACH_BLOCK(block, parts * groups * down * across) {
        const Index part = block / (down * across) / groups, group = block / (down * across) % groups;
        const Index first = part * part_depth, end = min(first + part_depth, depth);
        const Index top = block % down * Tile<T>::kSide, side = block / down % across * Tile<T>::kSide;
        const Index column = side + Tile<T>::read_column();
        const Index own_sample = column / pixels;
        const Coordinates at(column % pixels, kIsTransposed ? image : positions);
        Tile<T> tile;
        tile.multiply(
            end - first,
            [&](int row, Index k) { return top + row < filters ? weight_at(group, top + row, first + k) : T(0); },
            [&](Index k) {
                T value = 0;
                if (own_sample < samples) read(own_sample, group, at, first + k, value);
                return value;
            });
        T* const sums = parts == 1 ? result : partials + part * count;
        tile.for_each([&](int i, int j, T sum) {
            const Index filter = top + tile.row(i), x = side + tile.column(j), sample = x / pixels, pixel = x % pixels;
            if (filter >= filters || sample >= samples) return;
            if (kIsTransposed && sum != sum) sum = sum_terms(sample, group, filter, pixel, first, end, 1);
            sums[((sample * groups + group) * filters + filter) * pixels + pixel] = sum;
        });
    })cuda";

constexpr std::string_view kAddParts = R"cuda(
    FOR_EACH_BLOCK(block, blocks) {
        const Index i = block * team.count + team.number;
        T sum = 0;
#pragma unroll 4
        for (Index part = i < count ? team.lane : parts; part < parts; part += lanes) {
            sum = op::Add(sum, partials[part * count + i]);
        }
        sum = team.sum(sum);
        if (i < count && team.lane == 0) result[i] = sum;
    })cuda";

constexpr std::string_view kDirect = R"cuda(
    FOR_EACH_BLOCK(block, blocks) {
        const Index i = block * team.count + team.number, map = i / pixels;
        T sum = 0;
        if (i < count) {
            sum = sum_terms(map / filters / groups, map / filters % groups, map % filters, i % pixels, team.lane, depth, lanes);
        }
        sum = team.sum(sum);
        if (i < count && team.lane == 0) result[i] = sum;
    })cuda";

void declare_input(Launch& launch, std::string_view name, size_t index, const Operand& operand) {
    launch.operand(name, index).size(text("{}_outer", name), operand.strides[0]);
    launch.size(text("{}_inner", name), operand.strides[1]);
    launch.sizes(text("{}_strides", name), std::span(operand.strides.begin() + 2, operand.strides.end()));
}

void declare_zero_points(Launch& launch, Operands operands) {
    const auto has = [&](size_t i) { return i + 1 < operands.size() && operands[i].dtype != DType::Undefined; };
    if (has(2)) launch.operand("images_zeros", 2);
    if (has(3)) {
        launch.operand("weights_zeros", 3)
            .size("zeros_step", operands[3].shape.count() == 1 ? 0 : operands[3].strides[0]);
    }
    launch.code(text("const T images_zero = {};", has(2) ? "*images_zeros" : "0"));
    launch.code(text("const auto zero_of = [&](Index filter) {{ return T({}); }};",
                     has(3) ? "weights_zeros[filter * zeros_step]" : "0"));
}

Task add_parts(const Gpu& gpu, int64_t parts, Operands operands) {
    const Operand& result = operands.back();
    const Teams teams(result.shape.count(), parts, false);
    Launch launch(gpu, "conv_parts", operands);
    launch.type("T", result.dtype).operand("result", operands.size() - 1).workspace("partials", type_of(result.dtype));
    launch.size("count", result.shape.count()).size("parts", parts).teams(teams).size("blocks", teams.blocks);
    return launch.code(kAddParts).in_blocks(teams.blocks);
}

}  // namespace

void declare_window(Launch& launch, const Window& window) {
    const auto each = [&](auto member) {
        std::vector<int64_t> values;
        for (const WindowAxis& axis : window.axes) values.push_back(axis.*member);
        return values;
    };
    launch.constant("kRank", std::ssize(window.axes));
    launch.divisors("image", each(&WindowAxis::image)).divisors("positions", each(&WindowAxis::positions));
    launch.sizes("stride", each(&WindowAxis::stride)).sizes("dilation", each(&WindowAxis::dilation));
    launch.sizes("pad", each(&WindowAxis::pad_before));
    for (const WindowAxis& axis : window.axes) launch.reaches(axis.reach());
    if (std::ranges::all_of(window.taps, [](int64_t taps) { return taps >= 1 && taps <= kMostFixedTaps; })) {
        launch.code(text("const Index taps[] = {{{}}};", join(window.taps, ", ")));
        launch.constant("tap_count", window.taps.count());
    } else {
        launch.sizes("taps", window.taps).size("tap_count", window.taps.count());
    }
}

Task conv_task(const Gpu& gpu, const Convolution& convolution, Operands operands) {
    const auto& [rule, groups, is_transposed] = convolution;
    const Shape& images = operands[0].shape;
    const Shape& result = operands.back().shape;
    const Window window =
        is_transposed ? rule.place(result, operands[1].shape, images) : rule.place(images, operands[1].shape, result);
    const int64_t channels = images[1] / groups;
    const int64_t filters = result[1] / groups;
    const int64_t pixels = result.count(2, result.size());
    const int64_t depth = channels * window.taps.count();

    Launch launch(gpu, "conv", operands);
    launch.type("T", operands.back().dtype).constant("kIsTransposed", int{is_transposed});
    declare_window(launch, window);
    declare_input(launch, "images", 0, operands[0]);
    declare_input(launch, "weights", 1, operands[1]);
    declare_zero_points(launch, operands);
    launch.operand("result", operands.size() - 1).size("samples", result[0]).divisor("groups", groups);
    launch.size("channels", channels).divisor("filters", filters).divisor("pixels", pixels).size("depth", depth);
    launch.size("count", result.count()).code(kTerms);

    Task task;
    if (filters >= kLeastTiledFilters && depth > 0 && result.count() > 0) {
        const int64_t down = divide_up(filters, kConvTileSide);
        const int64_t across = divide_up(result[0] * pixels, kConvTileSide);
        const int64_t tiles = groups * down * across;
        const int64_t most_parts = std::max<int64_t>(kEnoughConvBlocks / tiles, 1);
        const int64_t part_depth = round_up(divide_up(depth, most_parts), kLeastPartDepth);
        const int64_t parts = divide_up(depth, part_depth);
        launch.size("down", down).size("across", across).size("parts", parts).size("part_depth", part_depth);
        task = launch.workspace("partials", type_of(operands.back().dtype)).code(kTiled).in_blocks(parts * tiles);
        if (parts > 1) task = in_order({std::move(task), add_parts(gpu, parts, operands)});
    } else {
        const Teams teams(result.count(), depth, window.taps.count() > pixels);
        task = launch.teams(teams).size("blocks", teams.blocks).code(kDirect).in_blocks(teams.blocks);
    }
    task.flops =
        2.0 * static_cast<double>(result[0] * result[1] * window.positions.count()) * static_cast<double>(depth);
    return task;
}

}  // namespace onnxweld::cuda
