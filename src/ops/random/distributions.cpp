// Operators that draw from a distribution.
#include <cmath>

#include "base/tensors.h"
#include "cpu/random_stream.h"
#include "ops/rules.h"
#include "ops/simple_kernel.h"
#include "ops/training/own_operators.h"

namespace onnxweld {
namespace {

/// A node has one stream in a session, so its numbers go on, and do not start again, when it is compiled anew.
std::shared_ptr<const RandomStream> own_stream(const KernelCall& c) {
    const double seed = c.attributes.real("seed", 0);
    if (!c.attributes.has("seed")) return std::make_shared<const RandomStream>(std::nullopt);
    const std::string node =
        join(c.node().origins, ",", [](const auto& origin) { return text("{}", origin->position); });
    return c.shared<RandomStream>(nullptr, text("stream {} of {}", seed, node), [&] { return RandomStream(seed); });
}

/// Gives the stream for one run. A trainer numbers its random nodes, and seeds them through a second input.
std::function<std::shared_ptr<const RandomStream>(const Arrays&)> stream_of(const KernelCall& c) {
    if (!c.has(1)) return [stream = own_stream(c)](const Arrays&) { return stream; };
    return [number = static_cast<double>(c.attributes.integer("_stream"))](const Arrays& a) {
        return std::make_shared<const RandomStream>(*a.in(1).data<double>() + number);
    };
}

using Distribution = std::function<void(const RandomStream&, std::span<double>)>;

Distribution normal(const KernelCall& c) {
    const double mean = c.attributes.real("mean", 0);
    const double scale = c.attributes.real("scale", 1);
    return [=](const RandomStream& stream, std::span<double> numbers) {
        stream.normal(numbers);
        for (double& number : numbers) number = mean + scale * number;
    };
}

/// A number just under `high` that is still under it when rounded to `dtype`.
double just_under(double high, DType dtype) {
    const auto rounded = [&](double x) { return to_doubles(from_doubles(dtype, {}, {x})).front(); };
    double gap = high - std::nextafter(high, -kInfinity);
    while (rounded(high - gap) >= high) gap *= 2;
    return high - gap;
}

Distribution uniform_of(const KernelCall& c, DType dtype) {
    const double low = c.attributes.real("low", 0);
    const double high = c.attributes.real("high", 1);
    if (!std::isfinite(high - low) || low > high) fail<ModelError>("it cannot draw from {} to {}", low, high);
    const double most = std::max(low, just_under(high, dtype));
    return [=](const RandomStream& stream, std::span<double> numbers) {
        stream.uniform(numbers);
        for (double& number : numbers) number = std::min(low + (high - low) * number, most);
    };
}

Distribution uniform(const KernelCall& c) {
    return uniform_of(c, c.output(0).dtype);
}

/// Draws `count` numbers, and calls `take(numbers, first)` for one block of them after another.
template <class Take>
void draw_in_blocks(int64_t count, const RandomStream& stream, const Distribution& distribution, Take take) {
    constexpr int64_t kBlock = 2048;  // In the first-level cache until it is taken.
    std::vector<double> numbers;
    for (int64_t first = 0; first < count; first += kBlock) {
        numbers.resize(static_cast<size_t>(std::min(kBlock, count - first)));
        distribution(stream, numbers);
        take(numbers, first);
    }
}

void fill(const Array& results, const RandomStream& stream, const Distribution& distribution) {
    draw_in_blocks(results.shape.count(), stream, distribution, [&](const std::vector<double>& numbers, int64_t first) {
        if (results.dtype == DType::Float64) {
            std::ranges::copy(numbers, results.data<double>() + first);
        } else if (results.dtype == DType::Float32) {
            std::ranges::copy(numbers, results.data<float>() + first);
        } else {
            const Tensor halves = from_doubles(results.dtype, {std::ssize(numbers)}, numbers);
            copy_elements(results.dtype, results.data<uint16_t>() + first, halves.data(), halves.count());
        }
    });
}

/// The result is like the input if there is one, and else has the shape in an attribute.
Type infer_drawn(const Call& c) {
    const DType dtype = dtype_attribute(c, "dtype", c.has(0) ? c.dtype(0) : DType::Float32);
    if (dtype != DType::Float32 && dtype != DType::Float64 && !is_half(dtype)) {
        fail<ModelError>("it draws floats of 16 to 64 bits, not {}", dtype);
    }
    if (c.has(0)) return {dtype, c.dims(0)};
    const std::vector<int64_t>& shape = c.attributes.integers("shape");
    return {dtype, Dims(shape.begin(), shape.end())};
}

Op drawing(std::string_view name, size_t inputs, Distribution (*distribution_of)(const KernelCall&)) {
    return {
        .name = name,
        .inputs = {inputs},
        .keeps_half = true,
        .random = true,
        .infer = infer_drawn,
        .gradient = no_gradient,
        .kernel =
            [distribution_of](const KernelCall& c) {
                return simple_kernel(c, [stream = stream_of(c), distribution = distribution_of(c)](const Arrays& a) {
                    fill(a.out(0), *stream(a), distribution);
                });
            },
    };
}

const Register kDistributions{
    drawing("RandomNormal", 0, normal),
    drawing("RandomNormalLike", 1, normal),
    drawing("RandomUniform", 0, uniform),
    drawing("RandomUniformLike", 1, uniform),
};

/// Whether a comparison holds of a number that is below its bound, equal to it, and above it.
std::array<bool, 3> outcomes_of(const Call& c) {
    const size_t comparison = c.attributes.choice("comparison", {"Less", "LessOrEqual", "GreaterOrEqual", "Greater"});
    return {comparison < 2, comparison == 1 || comparison == 2, comparison >= 2};
}

Kernel lower_seeded_flips(const KernelCall& c) {
    const DType dtype = dtype_attribute(c, "dtype", DType::Float32);
    return simple_kernel(c, [dtype, stream = own_stream(c), distribution = uniform_of(c, dtype),
                             outcomes = outcomes_of(c), bound = c.attributes.real("bound", 0)](const Arrays& a) {
        const auto flip = [&](double number) {
            if (dtype == DType::Float32) number = static_cast<float>(number);
            return outcomes[number < bound ? 0 : number == bound ? 1 : 2];
        };
        draw_in_blocks(a.out(0).shape.count(), *stream, distribution,
                       [&](const std::vector<double>& numbers, int64_t first) {
                           std::ranges::transform(numbers, a.out(0).data<bool>() + first, flip);
                       });
    });
}

Expr compare_drawn_numbers(const Call& c) {
    const Expr numbers = apply("RandomUniformLike", {apply("ConstantOfShape", {c.in(0)})},
                               {{"dtype", c.attributes.at("dtype")}, {"seed", c.attributes.at("seed")}});
    return apply(c.attributes.string("comparison"), {numbers, c.attributes.real("bound", 0)});
}

/// From a shape, how the numbers of a seeded RandomUniformLike would compare with a bound. They are never all held.
const Register kSeededFlips(Op{
    .name = "SeededFlips",
    .domain = kTrainingDomain,
    .random = true,
    .infer = [](const Call& c) { return Type{DType::Bool, c.sizes(0)}; },
    .expand = compare_drawn_numbers,
    .kernel = lower_seeded_flips,
});

/// The running sums of a row's unnormalised probabilities.
template <class T>
void accumulate_weights(const T* logits, std::span<double> sums) {
    const double largest = *std::max_element(logits, logits + sums.size());
    double sum = 0;
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = sum += logits[i] == largest ? 1 : std::exp(logits[i] - largest);
    if (std::isnan(sum) || largest == -kInfinity) {
        fail<InputError>("a row of log-probabilities holds NaN, or nothing but minus infinity");
    }
}

template <class T>
void draw_classes(const Array& logits, const Array& results, const RandomStream& stream) {
    if (results.shape.count() == 0) return;
    std::vector<double> sums(static_cast<size_t>(logits.shape[1]));
    std::vector<double> draws(static_cast<size_t>(results.shape[1]));
    for (int64_t row = 0, next = 0; row < logits.shape[0]; ++row) {
        accumulate_weights(logits.data<T>() + row * logits.shape[1], sums);
        stream.uniform(draws);
        for (const double draw : draws) {
            const int64_t chosen = std::upper_bound(sums.begin(), sums.end() - 1, draw * sums.back()) - sums.begin();
            if (results.dtype == DType::Int64) {
                results.data<int64_t>()[next++] = chosen;
            } else {
                results.data<int32_t>()[next++] = static_cast<int32_t>(chosen);
            }
        }
    }
}

const Register kMultinomial(Op{
    .name = "Multinomial",
    .since = 7,
    .random = true,
    .infer =
        [](const Call& c) {
            expect_float(c, 0);
            expect_rank(c, 0, 2);
            require(c.dims(0)[1] > 0, "there is no class to draw");
            const DType dtype = dtype_attribute(c, "dtype", DType::Int32);
            if (dtype != DType::Int32 && dtype != DType::Int64) {
                fail<ModelError>("it draws int32 or int64, not {}", dtype);
            }
            return Type{dtype, {c.dims(0)[0], c.attributes.integer("sample_size", 1)}};
        },
    .kernel =
        [](const KernelCall& c) {
            const auto run = with_float_type(c.dtype(0), []<class T>() { return &draw_classes<T>; });
            return simple_kernel(c,
                                 [run, stream = stream_of(c)](const Arrays& a) { run(a.in(0), a.out(0), *stream(a)); });
        },
});

}  // namespace
}  // namespace onnxweld
