"""numpy's and scipy's routines beyond the standard, against those libraries."""

import itertools
import math
import operator
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.fft
import scipy.integrate
import scipy.linalg
import scipy.signal
import scipy.spatial.distance
import scipy.special
import scipy.stats

import onnxweld as ow
from onnxweld.numpy._interop.spellings import functions, ufuncs
from support.traced import assert_same, check

# Each line sees a matrix `x`, one with NaN in it `h`, a vector as long as their rows `v`, and small integers `n`.
# ruff: noqa: E501
EXPRESSIONS = """
np.sum(x, 1, where=x > 0, initial=2), np.prod(x, where=v > 0), np.max(x, 0, where=x < 1, initial=-9), np.min(x[:0], initial=3), np.all(x > 0, where=v > 0), np.any(x > 0, 1, where=v > 0)
np.mean(x, 0, where=x > 0), np.var(x, where=x > 0, ddof=1), np.std(x, 1, where=v < 1, keepdims=True), np.add.reduce(x, where=x > 0), np.average(x, 1, v * v, True)
np.divide(x, v, out=np.zeros_like(x), where=v > 0), np.floor_divide(7, n, out=np.ones_like(n), where=n != 0), np.log(x, where=x > 0, out=x * 2)
np.nansum(h, 0), np.nanprod(h, 1), np.nanmean(h, 0), np.nanvar(h, 0, ddof=1), np.nanstd(h), np.nanmax(h, 0), np.nanmin(h, 1, keepdims=True), np.nanmax(n), np.nanmean(n)
np.nanargmax(h, 1), np.nanargmin(h), np.nancumsum(h), np.nancumprod(h, 1), np.maximum.accumulate(h[:, ::-1], 1), np.minimum.accumulate(n), np.maximum.accumulate(v[:0])
np.median(x), np.median(x, 0), np.median(h, 0), np.median(n), np.median(x[None], (0, 2), keepdims=True), np.median(v[:0]), np.nanmedian(h, 0), np.nanmedian(h), np.median(v / 0)
np.quantile(x, 0.3), np.quantile(x, [0, 0.5, 1], 1), np.percentile(h, [[10, 95]], 0, keepdims=True), np.percentile(n, 40), np.quantile(n, 1), np.quantile(x, abs(np.tanh(v)), 0)
np.nanquantile(h, 0.25, 0), np.nanpercentile(h, [5, 50], axis=1), np.nanpercentile(h, 30, method="lower")
[np.quantile(n, [0, 0.25, 0.5, 0.6, 1], method=m) for m in ("closest_observation", "higher", "inverted_cdf", "nearest", "averaged_inverted_cdf", "midpoint")]
[np.quantile(x, [0.01, 0.4, 0.99], method=m) for m in ("hazen", "interpolated_inverted_cdf", "median_unbiased", "normal_unbiased", "weibull")]
np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(v), np.cov(v, v * v, ddof=0), np.cov(x.T, fweights=n + 1, aweights=x[:, 0] ** 2), np.corrcoef(x), np.corrcoef(v, v * v), np.corrcoef(h.T)
np.histogram(x), np.histogram(h, 4, (-1, 1)), np.histogram(n, 3), np.histogram(x, [-1, 0, 0.5, 2], weights=x // 1, density=True), np.histogram(v[:0], 2), np.histogram(v[:1] * 0, n.size), np.histogram_bin_edges(x, 3)
np.histogram2d(x[:, 0], x[:, 1], (2, 3), [[-1, 1], [-2, 2]]), np.histogram2d(x[:, 0], n, [-1, 0, 1, 3], density=True)
np.bincount(n), np.bincount(n, x[:, 0], 6), np.bincount(n[:0]), np.bincount(n > 1, minlength=v.size), np.digitize(h, [-1, 0, 1]), np.digitize(n, [3, 2, 0], True), np.digitize(x, np.sort(v))
np.interp(h, np.sort(v), v), np.interp(n, [0, 1, 1, 3], [1, 2, 5, np.inf], -1, -2), np.interp(x / 0, [0, 1], v[:2], right=7), np.interp(x * 9, np.sort(v), v, period=5), np.interp(0.5, v[:1], v[:1])
[(np.convolve(x.ravel(), v, m), np.correlate(v[:2], x.ravel(), m)) for m in ("full", "same", "valid")]
[(np.convolve(v, np.arange(4.0), m), np.correlate(np.arange(60.0) / 60, v, m)) for m in ("full", "same", "valid")]
np.convolve(n, [1, -2]), np.correlate(v, v), np.convolve(v, h[0, :2]), np.convolve(h[0], [0.5, 0.5], "same"), np.convolve(n > 0, n > 1)
np.gradient(x), np.gradient(n, 0.5), np.gradient(x, np.cumsum(v * v + 1), axis=1, edge_order=2), np.gradient(x, 2, v[0], edge_order=2), np.gradient(v, np.arange(v.size) ** 2)
np.trapezoid(x), np.trapezoid(x, v), np.trapezoid(x, x * 2, axis=0), np.trapezoid(n, dx=0.1), np.unwrap(x * 5), np.unwrap(n * 3, period=4), np.logaddexp2(x, v)
np.polyval([1, -2, 3], x), np.polyval(v, x), np.polyval(n, 2), np.polyder(v, 2), np.polyint(n), np.polyadd(v, n), np.polysub([1], v), np.polymul([0, 0, 2], v), np.polymul(n * 0, n), np.polynomial.polynomial.polyval(v, x), np.polynomial.polynomial.polyval(n, [1, 2])
np.add.reduceat(x, [0, 0, 2], 1), np.maximum.reduceat(h, [1, 3]), np.fmax.reduce(h), np.logaddexp.reduce(x, 1), np.fmin.accumulate(h, 1), np.logical_or.accumulate(n), np.logical_and.accumulate(x > -1), np.trim_zeros(n % 2), np.trim_zeros(n * 0, "b")
x.flatten("F"), x.reshape(len(v), -1, order="F"), x.flat[1::2], np.diagflat(v[None]), np.trace(x[None], 0, 1, 2), np.linalg.norm(x[None], 1, (2, 1), True), np.linalg.multi_dot([x.T, x, v]), np.atleast_2d(v, n), x.T @ x[:, 0]
np.mgrid[: len(n), 1 : len(v) : 2], np.ogrid[: len(n), 0:1:3j], np.r_[: len(n), 7], np.fromfunction(lambda i, j: i - j, x.shape), sum(x), sum(n > 0), any(n), all(v > 0), max(h[:, 1][::-1]), min(h[1]), v[0].item(), bool(n[0])
np.lib.stride_tricks.sliding_window_view(x, (2, 3)), np.lib.stride_tricks.sliding_window_view(x * 2, n.size - 1, axis=0).mean(-1), np.lib.stride_tricks.sliding_window_view(v, 2)[::2]
[np.pad(x, ((1, 7), (6, 0)), m) for m in ("edge", "reflect", "symmetric", "wrap", "maximum", "mean", "median")]
np.pad(x, (1, 2), constant_values=(3, v[0])), np.pad(n, v.size, "linear_ramp", end_values=(5, -4)), np.pad(n, 2, "mean", stat_length=2), np.pad(x, [[1], [2]], "minimum"), np.pad(v[:1], 2, "reflect")
np.zeros(x.shape), np.ones(len(x), int), np.empty((2, x.size)).shape, np.full(x.shape, v[0]), np.full(3, n[0]), np.eye(len(v), k=1), np.identity(len(n), "f"), np.tri(len(n), 2, -1), np.indices(x.shape)
np.arange(len(v)), np.arange(1, x.size, 2, dtype="f"), np.linspace(0, 1, len(v), retstep=True), np.linspace(v, 1, 3, False, axis=1), np.logspace(0, 2, len(v)), np.geomspace(1, 50, len(v))
np.array([v[0], 1, n[0]]), np.array([[v[0], 0], [1, v[1]]], "f"), np.array(v, ndmin=2), np.asarray(n, float), np.asanyarray([v, v]), np.ascontiguousarray(x.T), np.float32(n), np.sum([v[0], v[1]])
np.triu_indices(len(v), 1), np.tril_indices(len(v), m=2), np.triu_indices_from(x), np.tril_indices_from(x, -1), np.diag_indices(len(v)), np.diag_indices_from(x @ x.T), np.meshgrid(v, n, sparse=True), np.vander(v, 3)
np.hanning(len(v)), np.hamming(len(v)), np.blackman(len(v[:1])), np.bartlett(len(v[:0])), np.r_[0, v, 1.5], np.c_[n, x], np.r_[0:3] + n[0]
float(v[0]), int(v[0] * 9), math.sqrt(len(v)), math.log(len(v), 2), math.ceil(len(v) / 2), max(1, len(v) // 2), min([v[0], v[1]]), round(len(v) / 2), divmod(x, 0.7)
np.select([x > 1, x > 0], [x, v], -1), np.piecewise(x, [x < 0], [lambda t: -t, 2]), np.choose(n, [1, x[:, 0], 2, n]), np.take(v, n * 3, mode="wrap"), np.take([5, 6], n, mode="clip"), np.compress(v > 0, x, 1), np.extract(x > 0, x), np.argwhere(x > 0)
np.isin(n, [1, 3]), np.isin(h, h[1], invert=True), np.isin(n, n[:0]), np.intersect1d(n, n + 1), np.setdiff1d(n, [2]), np.union1d(n, [7]), np.lexsort((x[:, 0], n))
np.unravel_index(x.argmax(), x.shape), np.ravel_multi_index((n % 2, n % 3), x.shape), x[np.ix_(n % 2, [0, 2])], x.diagonal(), x.trace(), np.sort(v).searchsorted(h, "right")
np.add.at(a := np.zeros(4), n, x[:, 0]) or a, np.subtract.at(x, n % 2, v) or x, np.maximum.at(b := h * 1, (n % 2, 1), h[:, 1]) or b, np.multiply.at(c := n + 1, [0, 0], 3) or c
np.fill_diagonal(x, 0) or x, np.put(v, [0, 2], n[:1]) or v, np.putmask(h, np.isnan(h), [1, 2]) or h, np.copyto(n, 5, where=n > 1) or n, np.put_along_axis(a := x * 2, x.argmax(1)[:, None], 9, 1) or a, (b := x * 3).sort(0) or b, np.place(c := x * 4, x > 0, [1, 2]) or c
np.kron(x, v), np.kron(np.eye(2), x), np.block([[x, x], [v, v]]), np.dstack([x, h]), np.atleast_3d(v), np.array_split(v, 2), np.hsplit(x, [1]), np.vsplit(x, [2]), np.rot90(x), np.rot90(x, -1), np.fliplr(x), np.flipud(x)
np.delete(x, 1, 0), np.delete(v, [0, -1]), np.insert(x, 0, 1, axis=1), np.insert(v, len(v), [1, 2]), np.resize(v, (2, 4)), np.ediff1d(n, to_begin=0), np.vdot(x, x), np.array_equal(h, h, True), np.array_equal(x, x[1:]), np.apply_along_axis(lambda r: r / r.max(), 0, x)
np.cbrt(h * 9), np.fmod(x, 0.3), np.fmod(n - 2, 2), np.divmod(n, 3), np.modf(x * 3), np.heaviside(n - 1, 0.5), np.float_power(n, 2), np.sinc(n / 2), np.fix(x), np.isposinf(x / 0), np.isneginf(x / 0)
[np.delete(x, s, 1) for s in np.s_[-1, :, 1:, :-2, 2:1, -9:1, ::2, n.argmax() % 3, len(n) - 3 :]], np.nanmin(h / 0, 0), np.nanmax(-abs(h) / 0, 1), np.pad(x > 0, 2, "mean"), np.pad(x > 0, 2, "linear_ramp")
np.gradient(h, np.arange(len(v)) / 2, axis=1), np.interp(x, [-np.inf, 0, np.inf], [0, 1, 2], 5, 6), np.median(x, 0, None, False, True), x.sum(0, None, None, True), np.std(x, 0, None, None, 1), setattr(x, "flat", [1, 2]) or x
np.unique(h, return_counts=True, equal_nan=False), np.nan_to_num(h, True, 2), np.nan_to_num(h[1], copy=False), h, np.average(x, 0, x * x), np.average(x, 0, n + 1)
scipy.special.logsumexp(x), scipy.special.logsumexp(x, 1, v * v, True), scipy.special.logsumexp(x, b=v, return_sign=True), scipy.special.softmax(x), scipy.special.log_softmax(x, 1), scipy.special.softplus(x), scipy.spatial.distance.cdist(x, x * 2), scipy.spatial.distance.pdist(x)
scipy.special.comb(n + 9, 2 - n), scipy.special.factorial(n * 3 - 1), scipy.special.boxcox(x * x, n[:, None] / 4), scipy.special.boxcox1p(x * x, 0.5), scipy.special.huber(0.7, x), scipy.special.loggamma(x), scipy.integrate.trapezoid(x, v), scipy.integrate.cumulative_trapezoid(x, axis=0, initial=0)
scipy.signal.convolve(v, n[:2]), scipy.signal.convolve(v[:2], v, "same"), scipy.signal.correlate(x.ravel(), v[:2], "same"), scipy.signal.correlate(v[:2], v, "valid")
scipy.signal.convolve2d(x, x[:2]), scipy.signal.convolve2d(x, np.arange(6).reshape(2, 3), "same", "symm"), scipy.signal.convolve2d(x, np.eye(2), "valid"), scipy.signal.convolve2d(x, [[1, 2]], fillvalue=3)
scipy.stats.zscore(x, 1, 1), scipy.stats.skew(x), scipy.stats.kurtosis(x, None), scipy.stats.rankdata(n), scipy.stats.rankdata(h), scipy.stats.entropy(x * x), scipy.stats.entropy(v * v, abs(v), 2)
[getattr(scipy.stats.norm, name)(x, 1, n[:, None] + 2) for name in ("cdf", "sf", "pdf", "logcdf", "logsf", "logpdf")], scipy.stats.norm.ppf(x), scipy.stats.norm(1, scale=2).isf(x), scipy.stats.norm.ppf(0.9) * n
""".strip().splitlines()


def arguments(rows, columns, dtype):
    random = np.random.default_rng(rows)
    x, h, v = (random.standard_normal(shape, dtype) for shape in [(rows, columns), (rows, columns), columns])
    h[:, 0] = h[0, 1] = np.nan
    return x, h, v, random.integers(0, 4, rows)


def function_of(line):
    return eval(f"lambda _, x, h, v, n: ({EXPRESSIONS[line]})", {"np": np, "scipy": scipy, "math": math})


@pytest.mark.parametrize("line", range(len(EXPRESSIONS)))
def test_gives_what_the_library_does(line):
    check(function_of(line), arguments(4, 3, np.float64), arguments(7, 6, np.float64), scale=10)


def test_float32_gives_the_dtypes_that_it_does_in_numpy():
    def function(_, x, h, v, n):
        edges = np.histogram(x, 3)[1], np.histogram2d(v, v * v, 2)[1]
        spreads = np.nanstd(h), np.median(x), np.quantile(x, 0.3), np.quantile(x, [0.3]), np.cov(x)
        return edges, spreads, np.convolve(x.ravel(), v), np.gradient(x, 0.5), np.interp(v, [0, 1], n[:2])

    check(function, arguments(4, 3, np.float32), arguments(7, 6, np.float32), scale=10)


def test_scipys_ufuncs_choose_their_own_dtypes():
    def function(_, x, n):
        return scipy.special.ndtr(n), scipy.special.gammaln(n > 0), scipy.special.xlogy(2, x), scipy.special.erf(x)

    check(function, (np.float32([0.5, 3]), np.uint8([0, 3])))


def test_beta_and_comb_of_a_large_number_and_a_small_one():
    n = np.array([99, 101, 10**4, 10**9, 10**15])
    exact = np.array([float(math.comb(int(each), 3)) for each in n])
    comb, beta = ow.jit(lambda n: (scipy.special.comb(n, 3), scipy.special.beta(3, n - 2)))(n)
    np.testing.assert_allclose(comb, exact, rtol=1e-12)
    np.testing.assert_allclose(beta, 1 / (3 * exact), rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64, np.float32])
def test_isin_among_few_members_and_dense_and_sparse_ones(dtype):
    limits, isin = np.iinfo(np.int8 if dtype == np.float32 else dtype), ow.jit(lambda x, members: np.isin(x, members))
    x = np.array([limits.min, limits.max, *range(100)], dtype)
    for members in x[:0], x[5:6], x[5:21], x[5:22], x[9::2], x[::3], x[1::3], x[:30]:
        assert_same(isin(x, members), np.isin(x, members))


@pytest.mark.parametrize(
    "view", [np.trim_zeros, lambda v: v.conj(), lambda v: np.float64(v), lambda v: np.linalg.matrix_power(v.reshape(2, 2), 1)]
)  # fmt: skip
def test_what_shares_its_memory_in_numpy(view):
    def function(_, v):
        v = v * 2
        view(v)[...] += 1
        return v

    check(function, (np.array([0.0, 1, 2, 0]),))


def _catches_a_refusal(x):
    try:
        return x / x.max().tolist()
    except (TypeError, ValueError):
        return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.array([1.0] * len(x)), "cannot be repeated"),
        (lambda x: x.argmax() * (1, 2), "cannot be repeated"),
        (lambda x: {3: x}.get(len(x)), "key of a dict"),
        (lambda x: print(f"{x.sum():.1f}"), "cannot be formatted"),
        (lambda x: setattr(x, "shape", (1, -1)), "use reshape"),
        (lambda x: scipy.fft.dct(x), "scipy's dct"),
        (lambda x: scipy.linalg.lstsq(x[:, None], x), "scipy's lstsq"),
        (_catches_a_refusal, "catches this error"),
    ],
)
def test_refusals_have_a_reason_and_the_line(function, message):
    with pytest.raises(ow.TraceError, match=f"(?s){message}.*test_routines.py"):
        ow.jit(function)(np.ones(3))


def test_every_name_is_tried():
    tried = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    names = [name.rpartition(".")[2] for name in functions() | ufuncs()]
    assert [name for name in names if not re.search(rf"\.{name}\b", tried)] == []


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.convolve(x, x[:3], "same") + np.correlate(x, [1, 2], "full")[1:],
        lambda x: np.convolve(x[:2], x, "valid") * np.convolve(x[:3], x[3:]),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 3).prod(1),
        lambda x: np.maximum.accumulate(x) * np.median(x) * np.percentile(x, 30),
        lambda x: np.interp(x / 2, np.sort(x), x * x),
        lambda x: np.bincount(x > 0, x * x) * np.corrcoef(x, x * x)[0],
        lambda x: (y := x * 2).__setitem__(slice(-2, 0, -2), x[:2] ** 2) or y,
    ],
)
def test_gradients_match_differences(function):
    def total(x):
        return np.sin(function(x)).sum()

    x = np.random.default_rng(0).standard_normal(6)
    expected = [(total(x + step) - total(x - step)) / 2e-6 for step in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(ow.jit(total).grad()(x), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.bincount(-x.astype(int)), "no negative elements"),
        (lambda x: np.quantile(x, x), "must be in the range"),
        (lambda x: np.histogram(x / 0), "must be finite"),
        (lambda x: np.digitize(x, abs(x - 2)), "monotonically"),
        (lambda x: np.convolve(x, x[5:]), "cannot be empty"),
        (lambda x: np.interp(x, x, x[1:]), "not of the same length"),
        (lambda x: np.average(x, weights=x[:1]), "the weights must have"),
        (lambda x: np.delete(x, 3), "out of bounds"),
        (lambda x: np.nanargmax(x * np.nan), "All-NaN"),
        (lambda x: np.gradient(x[:1]), "too few elements"),
        (lambda x: np.lib.stride_tricks.sliding_window_view(x, 4), "larger than"),
    ],
)
def test_what_numpy_rejects_fails_the_call(function, message):
    with pytest.raises(ow.InputError, match=message):
        ow.jit(function)(np.array([1.0, 2, 3]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions_of_lengths_around_the_blocks_of_the_kernel(mode, dtype):
    def both(a, v):
        return np.convolve(a, v, mode), np.correlate(a, v, mode)

    traced, random = ow.jit(both), np.random.default_rng(0)
    for lengths in itertools.product([1, 2, 7, 64, 129, 300, 1000], repeat=2):
        a, v = (random.integers(1, 9, length).astype(dtype) for length in lengths)  # Their sums are exact.
        assert_same(traced(a, v), both(a, v), 0)
        v[0] = np.inf
        assert_same(traced(a, v), both(a, v), 0)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searching_for_elements_that_ascend_in_some_blocks(side):
    random = np.random.default_rng(0)
    table = np.sort(np.r_[random.integers(0, 200, 300), random.integers(100, 120, 400), np.nan])
    wanted = np.r_[np.arange(-5, 250, 0.5), np.nan, np.arange(100), random.permutation(413), np.nan]
    search = ow.jit(lambda table, wanted: np.searchsorted(table, wanted, side))
    assert_same(search(table, wanted), np.searchsorted(table, wanted, side))


def test_a_check_of_sizes_costs_no_step():
    def function(x):
        assert_is_long(x)
        return np.exp(x)

    def assert_is_long(x):
        if len(x) < 3:
            raise ValueError("too short")

    traced = ow.jit(function)
    assert len(ow.profile(traced, np.ones(3), repeat=1, number=1).to_pandas()) == 1
    assert traced(np.zeros(3)).tolist() == [1, 1, 1]
    with pytest.raises(ow.InputError, match="too short"):
        traced(np.ones(2))


def test_writes_to_parts_of_an_array_need_no_second_one():
    def function(x, places):
        y = x * 2
        for i in range(3):
            y[i + 1, ::2] = y[i, 1::2]
            y[places + i] += 1
            y[places, places] = x[0, :3]
        return y.sum(0)

    arguments = np.random.default_rng(0).integers(0, 9, (1000, 100)) * 1.0, np.array([5, 9, 5])
    assert_same(ow.jit(function)(*arguments), function(*arguments))
    [arena] = ow.profile(ow.jit(function), arguments, repeat=1, number=1).arena.values()
    assert arena < 1.1 * arguments[0].nbytes


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32])
@pytest.mark.parametrize("amounts", [np.uint8([1, 200, 3]), np.int8([-128, 1, -128]), np.array([True, False, True]), 3])
def test_subtract_at_takes_amounts_whose_dtype_lacks_their_negatives(dtype, amounts):
    def function(_, x, amounts):
        np.subtract.at(x, [0, 0, 2], amounts)
        return x

    check(function, (np.array([10, 20, 30], dtype), amounts), roundings=0)


@pytest.mark.parametrize("axis", [0, 1])
def test_apply_along_axis_keeps_what_its_function_writes(axis):
    def centred(line):
        line -= line.mean()
        return line.max()

    def function(_, x):
        return np.apply_along_axis(centred, axis, x[1:]), x

    check(function, (np.arange(12.0).reshape(3, 4) ** 2,), (np.arange(10.0).reshape(5, 2),), scale=100)


def test_apply_along_axis_refuses_lines_that_depend_on_earlier_writes():
    with pytest.raises(ow.TraceError, match="both writes to its line and reads the whole array"):
        ow.jit(lambda x: np.apply_along_axis(operator.isub, 1, x, x[0]))(np.ones((2, 2)))
