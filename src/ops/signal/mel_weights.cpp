// The schema does not say where the bands lie. This follows ONNX's tests: their corners are whole bins, at even steps
// in mels that start at the lower edge and stop one step short of the upper.
#include <cmath>

#include "base/tensors.h"
#include "ops/rules.h"
#include "ops/simple_kernel.h"

namespace onnxweld {
namespace {

enum Input : uint8_t { kBands, kDftLength, kSampleRate, kLowerEdge, kUpperEdge };

// Mels are proportional to log(1 + hertz / kBreakHertz). Their scale cancels.
constexpr double kBreakHertz = 700;

/// The bin of each corner. Band i rises from corner i, peaks at the next, and has fallen by the one after.
std::vector<double> band_corners(const Arrays& a) {
    const auto number = [&](Input input) { return to_doubles(a.in(input).tensor()).front(); };
    const double rate = number(kSampleRate);
    const double lower = number(kLowerEdge);
    const double upper = number(kUpperEdge);
    if (!(rate > 0 && 0 <= lower && lower <= upper && upper < kInfinity)) {
        fail<InputError>("there are no bands from {} to {} Hz at a sample rate of {}", lower, upper, rate);
    }

    std::vector<double> corners(static_cast<size_t>(a.out(0).shape[1]) + 2);
    const double first_mel = std::log1p(lower / kBreakHertz);
    const double step = (std::log1p(upper / kBreakHertz) - first_mel) / static_cast<double>(corners.size());
    const double points = number(kDftLength) + 1;
    for (size_t i = 0; i < corners.size(); ++i) {
        const double hertz = i == 0 ? lower : kBreakHertz * std::expm1(first_mel + static_cast<double>(i) * step);
        corners[i] = std::floor(points * hertz / rate);
    }
    return corners;
}

double triangle(double x, double left, double peak, double right) {
    if (x == peak) return 1;
    if (x <= left || x >= right) return 0;
    return x < peak ? (x - left) / (peak - left) : (right - x) / (right - peak);
}

void fill_weights(const Arrays& a) {
    const Array weights = a.out(0);
    const int64_t bands = weights.shape[1];
    if (bands == 0) return;
    const std::vector<double> corners = band_corners(a);
    std::vector<double> row(static_cast<size_t>(bands));
    for (int64_t bin = 0; bin < weights.shape[0]; ++bin) {
        for (size_t i = 0; i < row.size(); ++i) {
            row[i] = triangle(static_cast<double>(bin), corners[i], corners[i + 1], corners[i + 2]);
        }
        if (is_integer(weights.dtype)) std::ranges::for_each(row, [](double& x) { x = std::trunc(x); });
        const Tensor rounded = from_doubles(weights.dtype, {bands}, row);
        copy_elements(weights.dtype, weights.data<std::byte>() + bin * rounded.bytes(), rounded.data(), bands);
    }
}

const Register kMelWeightMatrix(Op{
    .name = "MelWeightMatrix",
    .since = 17,
    .inputs = {5},
    .keeps_half = true,
    .infer =
        [](const Call& c) {
            for (const Input input : {kSampleRate, kLowerEdge, kUpperEdge}) {
                require(product(c.dims(input)) == 1, "its inputs must be scalars, not of shape {}", c.dims(input));
            }
            const Dim length = one_size(c, kDftLength, "dft_length");
            require(length > 0, "dft_length must be positive, not {}", length);
            const DType dtype = dtype_attribute(c, "output_datatype", DType::Float32);
            if (!is_float(dtype) && !is_integer(dtype)) fail<ModelError>("its result must hold numbers, not {}", dtype);
            return Type{dtype, {length / 2 + 1, one_size(c, kBands, "num_mel_bins")}};
        },
    .kernel = [](const KernelCall& c) { return simple_kernel(c, fill_weights); },
});

}  // namespace
}  // namespace onnxweld
