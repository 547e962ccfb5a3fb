"""Plain numpy arrays that meet traced values, functions that cannot be overloaded, and what a refusal says."""

import builtins
import collections.abc
import functools
import numbers
import operator
import sys
import threading
import types

import numpy as np
import pytest
import scipy.signal
import scipy.special
import scipy.stats
from numpy import zeros

import onnxweld as ow
import onnxweld.numpy as xp
from support.traced import assert_same, check

TABLE = np.arange(12.0).reshape(4, 3)
MODEL = types.SimpleNamespace(weights=np.arange(3.0), layers={"first": np.arange(4.0) * 2})


def rotation(x):
    out = np.zeros((2, 2))
    out[0, 0] = out[1][1] = np.cos(x[0])
    row = out[0]
    row[1] = x.sum()
    return out


def accumulates(x):
    total = zeros(3)
    for shift in np.arange(2):
        total += x[shift : shift + 3]
    return total


def writes_to_a_computed_array(x):
    counts = np.zeros(2)
    best = np.ones(3) * np.inf
    counts[0] += 1
    if counts[0] > 0:
        best[1] = x.min()
    return best


def writes_to_a_copy_of_an_outside_array(x):
    row = MODEL.weights.copy()
    row[1:] = x[:2]
    return row


def looks_up(x):
    labels = (x > 0).astype(int)
    return np.eye(2)[labels], TABLE[labels], MODEL.layers["first"][labels], MODEL.weights.dot(x[:3])


def unpacks(x):
    first, second = x[:2]
    left, right = np.stack([x, -x])
    left += second
    return first, left, right


def imports_inside(x):
    from scipy.special import logsumexp

    return logsumexp(x) + sum(map(len, [x, [1, 2]]))


def keeps_identities(x, make=np.ones):
    return x * (make is np.ones) * (make == np.ones) * isinstance(1.0, float) + np.ones(len(x), dtype=np.float32)


@pytest.mark.parametrize(
    "function",
    [
        rotation,
        accumulates,
        writes_to_a_computed_array,
        writes_to_a_copy_of_an_outside_array,
        looks_up,
        unpacks,
        imports_inside,
        keeps_identities,
    ],
)
def test_plain_numpy_traces_as_written(function):
    check(lambda _, x: function(x), (np.array([1.0, -2, 3, 4]),), (np.linspace(-1, 1, 7),), scale=1)


def pool(x, how):
    if how is np.mean:
        return how(x) + 100
    return how(x[0], x[1]) - 100 if how is max else how(x)


def compares_variables(x, default=np.mean):
    chosen, again = np.mean, np.mean
    return x + (chosen is again) + 2 * (chosen is default) + 4 * (default is not chosen)


def compares_what_was_stored(x):
    box = types.SimpleNamespace(how=np.zeros, all=[len, np.r_, scipy.stats.norm])
    first, second, third = box.all
    return x * [box.how is np.zeros, first is len, second is np.r_, third is scipy.stats.norm]


def compares_an_array_that_is_indexed(x):
    table = TABLE
    return table[(x > 0).astype(int)] * (table is TABLE)


REDUCTIONS = {np.mean: 1, max: 2, np.r_: 3, scipy.stats.norm: 4}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [pool(x, how) for how in (np.mean, max, np.sum, sum)],
        lambda x: (lambda how: x * (np.mean is how))(np.mean),
        lambda x: x * (next(iter([np.mean])) is np.mean),
        lambda x, how=np.mean: x * operator.is_(how, np.mean) * (id(how) == id(np.mean)),
        lambda x: x * [REDUCTIONS[each] for each in (np.mean, max, np.r_, scipy.stats.norm)],
        lambda x: x * [each in [np.mean, max, np.r_, scipy.stats.norm] for each in REDUCTIONS],
        lambda x: (
            x * isinstance(len, types.BuiltinFunctionType) * isinstance(scipy.stats.norm, scipy.stats.rv_continuous)
        ),
        compares_variables,
        compares_what_was_stored,
        compares_an_array_that_is_indexed,
    ],
)
def test_a_stand_in_compares_as_its_original(function):
    check(lambda _, x: function(x), (np.array([1.0, -2, 3, 4]),))


def test_an_identity_that_needs_a_second_trace_is_refused_if_that_would_change_state():
    state = {"step": 0}

    def function(x):
        state["step"] = state["step"] * 1 + 1
        return compares_variables(x)

    with pytest.raises(ow.TraceError, match=r"compares <function mean.* by identity"):
        ow.jit(function)(np.ones(3))


def test_an_outside_array_that_is_indexed_may_still_change():
    table = np.arange(3.0)
    look_up = ow.jit(lambda i: table[i])
    assert look_up(np.array([2])) == 2
    table[2] = 7
    assert look_up(np.array([2])) == 7
    assert look_up._trace_count() == 1


@pytest.mark.parametrize(
    "routine",
    [
        lambda x, times, counts: np.gradient(x, times[1] - times[0]),
        lambda x, times, counts: np.unwrap(x, period=times[2]),
        lambda x, times, counts: np.convolve(x, times / times.sum()),
        lambda x, times, counts: np.histogram(x, counts.max()),
        lambda x, times, counts: np.histogram2d(x, x, counts),
        lambda x, times, counts: np.histogram2d(x, x, (counts[0], counts[1])),
        lambda x, times, counts: np.pad(x, counts, constant_values=times[:2]),
        lambda x, times, counts: np.geomspace(x[1], times[2], counts[0]),
    ],
)
def test_a_routine_sees_a_change_to_an_option_from_outside(routine):
    x, times, counts = np.arange(6.0) ** 2, np.array([1.0, 2, 4]), np.array([2, 3])
    traced = ow.jit(lambda x: routine(x, times, counts))
    for _ in range(2):
        assert_same(traced(x), routine(x, times, counts), scale=10)
        times *= 1.5
        counts += 1


PRIOR = scipy.stats.norm(1, scale=2)
MODEL.prior = scipy.stats.norm(np.arange(3.0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + scipy.stats.norm(1, 2).rvs(3, np.random.default_rng(0)),
        lambda x: x[:2] * scipy.stats.norm(1, 2).stats("mv") + scipy.stats.norm(1, 2).interval(0.9),
        lambda x: x * (d := scipy.stats.norm(3, scale=2)).args[0] + d.kwds["scale"] + d.dist.cdf(x) + d.pdf(x=x),
        lambda x: ((d := scipy.stats.norm.freeze(x, x[0])).mean(), d.median(), d.std(), d.var(), d.sf(0.5)),
        lambda x: (PRIOR.logpdf(x), PRIOR.ppf(x / 4) + PRIOR.mean(), MODEL.prior.cdf(x)),
    ],
)
def test_a_frozen_normal_distribution(function):
    check(lambda _, x: function(x), (np.array([1.0, 2, 3]),), scale=10, export_roundings=1000)


def test_a_frozen_distribution_from_outside_may_change():
    means = np.zeros(3)
    model, x = types.SimpleNamespace(prior=scipy.stats.norm(means)), np.arange(3.0)
    traced = ow.jit(lambda x: model.prior.pdf(x))
    changes = [lambda: means.fill(1), lambda: model.prior.kwds.update(scale=2)]
    for change in [lambda: None, *changes, lambda: setattr(model, "prior", scipy.stats.norm(5))]:
        change()
        assert_same(traced(x), model.prior.pdf(x), scale=1)


def test_a_write_to_an_outside_array_is_refused():
    def function(x):
        TABLE[0] = x

    with pytest.raises(ow.TraceError, match="write to a copy"):
        ow.jit(function)(np.ones(3))


def test_a_function_that_changes_what_it_reads_is_not_run_twice():
    state = {"step": 0}

    def function(x):
        state["step"] = state["step"] * 1 + 1
        out = np.zeros(2)
        out[0] = x[0] * state["step"]

    with pytest.raises(ow.TraceError, match=r"xp\.zeros"):
        ow.jit(function)(np.ones(3))
    assert state["step"] == 1


def test_other_threads_never_see_a_stand_in():
    originals, seen, is_done = (np.zeros, builtins.len, zeros), set(), threading.Event()

    def watch():
        while not is_done.is_set():
            seen.add(tuple(map(id, (np.zeros, len, zeros))))

    def function(x):
        return [np.zeros(len(x)) + zeros(1) for _ in range(30)]

    watcher, interval = threading.Thread(target=watch), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    watcher.start()
    try:
        assert_same(ow.jit(function)(np.ones(2)), function(np.ones(2)))
    finally:
        is_done.set()
        watcher.join()
        sys.setswitchinterval(interval)
    assert seen == {tuple(map(id, originals))}


@functools.singledispatch
def dispatched(_):
    return 0


dispatched.register(np.ndarray, lambda _: 1)
dispatched.register(np.generic, lambda _: 2)


def matched(value):
    match value:
        case np.ndarray():
            return 1
        case int() | float():
            return 2
    return 3


def answers_about(value, is_scalar=np.isscalar):
    kinds = [np.ndarray, np.generic, np.floating, np.integer, np.float32, float, int, bool, complex, list]
    kinds += [numbers.Number, numbers.Integral, collections.abc.Iterable, collections.abc.Sized, (str, int | float)]
    names = ["shape", "dtype", "__len__", "__iter__", "__array__", "bit_length", "tobytes", "_value"]
    return np.array(
        [
            *(isinstance(value, kind) for kind in kinds),
            *(type(value) is kind for kind in kinds),
            *(hasattr(value, name) for name in names),
            *(is_scalar(value), np.iterable(value), getattr(value, "ndim", -1), dispatched(value), matched(value)),
        ]
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda x, n: (x, x[0], x.T > 0, x * 1j, x[0, 0, ...], np.asarray(x.sum()), np.array(x[0, 0])),
        lambda x, n: (x[0, 0], (x * 1j)[0, 0], x.sum(), x.argmax(), x.max() > 0),
        lambda x, n: (np.sqrt(n), x[0, 0] * n, np.float32(n)),
        lambda x, n: (n, n / 2, n > 0, len(x), x.shape[1], x[0, 0].item(), np.allclose(x, 1)),
    ],
)
def test_a_traced_value_has_the_type_of_the_real_one(make):
    def function(x, n):
        return [answers_about(value) for value in make(x, n)]

    arguments = np.ones((2, 3), np.float32), 4
    assert_same(ow.jit(function)(*arguments), function(*arguments))


def test_a_traced_value_is_still_an_array_of_the_namespace():
    assert ow.jit(lambda x: isinstance(x, xp.Array) and isinstance(x.sum(), xp.Array | str))(np.ones(2))


def test_a_class_that_is_made_in_a_trace_belongs_to_its_module():
    assert ow.jit(lambda x: type("Made", (), {}).__module__ == __name__)(np.ones(2))


@pytest.mark.parametrize("argument", [np.float32(1), np.ones((), np.float32)])
def test_a_scalar_argument_and_one_without_axes_share_a_trace_so_nothing_may_tell_them_apart(argument):
    assert ow.jit(lambda a: hasattr(a, "dtype") and not isinstance(a, list | int))(argument)
    with pytest.raises(ow.TraceError, match=r"isscalar cannot be traced .* may be float32 or ndarray"):
        ow.jit(lambda a: np.isscalar(a))(argument)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x, n: (max(x[0], 300), min(x[0], -1), min(x[0], 300), max(n, x[0]), min([x[0], n, x[1]])), np.uint8),
        (lambda x, n: (max(x[0], 100) * 2, min(x[0], 0) - 1, min(max(x[0], 200), n) + n), np.uint8),
        (lambda x, n: (max(x[0], 100) + 100, max(x[0], 2**40), np.sqrt(max(x[0], 101))), np.int8),
        (lambda x, n: (max(x[0], 70_000), max(x[0], 2049), min(x[0], 1e-9), max(x[0], n * 100)), np.float16),
        (lambda x, n: (max(x[0], 2**24 + 1), max(x[0], 1e300), min(x[0], 1e-300)), np.float32),
    ],
)
def test_min_and_max_keep_a_python_number_that_a_scalars_dtype_cannot_hold(function, dtype):
    x = np.array([5, 9], dtype)
    with np.errstate(over="ignore"):
        assert list(map(float, ow.jit(function)(x, 1000))) == list(map(float, function(x, 1000)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16, np.float32])
def test_what_min_and_max_give_meets_an_array_as_their_scalar_would(dtype):
    def function(_, x):
        most = max(x[1], 1)
        return x // most, x * (most + 1), x.astype(np.int8) + most, x / max(x[1] * 1.0, 1e-12)

    check(function, (np.array([5, 120], dtype),), (np.array([5, 3, 1], dtype),))


def test_a_stand_in_that_is_kept_is_numpys_function_again():
    kept = []
    ow.jit(lambda x: kept.append(np.zeros) or x)(np.ones(2))
    assert_same(kept[0](2), np.zeros(2))


def test_unpacking_checks_the_length_in_each_call():
    def function(x):
        a, b = x
        return a + b

    traced = ow.jit(function)
    assert traced(np.ones(2)) == 2
    with pytest.raises(ow.InputError, match="values to unpack"):
        traced(np.ones(3))


VALIDATES = """
def function(x, y):
    assert x.shape[0] == len(y) and y.size
    if np.any(x < 0) or not np.isfinite(y).all():
        raise ValueError(f"{x} must not be negative")
    return x > y, x
"""


def test_an_assertion_is_checked_in_each_call():
    exec(VALIDATES, names := {"np": np, "__name__": "user"})  # pytest would rewrite the `assert`.
    traced, ones = ow.jit(names["function"]), np.ones(3)
    assert_same(traced(ones, ones / 2), (ones > 0, ones))
    with pytest.raises(ow.InputError, match="function:3: an assertion failed"):
        traced(ones, ones[:1])
    for x, y in (-ones, ones), (ones, ones * np.inf):
        with pytest.raises(ow.InputError, match="function:4: must not be negative"):
            traced(x, y)


def validate(x):
    if np.any(x < 0):
        raise ValueError("must not be negative")


@pytest.mark.parametrize("runtime", ["onnxweld", "onnxruntime"])
@pytest.mark.parametrize(
    "function",
    [
        validate,
        lambda x: validate(x) or {"nothing": None},
        lambda x: validate(x) or x[:0],
        lambda x: ow.jit(validate)(x),
        lambda x: xp.cond(x[0] > 0, validate, lambda _: None, x),
        lambda x: xp.cond(x[0] > 0, lambda: validate(x) or (x, x * 2), lambda: (x, x))[1],
        lambda x: xp.scan(lambda _, item: (None, validate(item)), None, x, reverse=True),
        lambda x: (xp.scan(lambda total, item: (validate(item) or total + item, None), 0.0, x), x)[1],
        lambda x: (xp.while_loop(lambda i: i < len(x), lambda i: validate(x[i]) or i + 1, 0), x)[1],
        lambda x: xp.while_loop(lambda i: validate(x[i]) or i < 2, lambda i: i + 1, 0),
    ],
)
def test_an_assertion_is_checked_though_no_result_needs_it(function, runtime):
    traced, good = ow.jit(function, runtime=runtime), np.array([1.0, 2, 3])
    assert_same(traced(good), function(good))
    with pytest.raises(ow.Error, match="must not be negative"):
        traced(np.array([1.0, 2, -3]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.kaiser(len(x), 2), "kaiser cannot be traced"),
        (lambda x: np.i0(x), "numpy.i0 cannot be traced"),
        (lambda x: scipy.special.j0(x), "scipy.special.j0 cannot be traced"),
        (lambda x: np.hypot.reduce(x), "numpy.hypot.reduce cannot be traced"),
        (lambda x: scipy.signal.lfilter([1], [1, 2], x), "scipy's lfilter cannot be traced"),
        (lambda x: scipy.stats.norm.fit(x), "scipy.stats.norm.fit cannot be traced"),
        (lambda x: np.vectorize(abs)(x), "numpy's vectorize cannot be traced"),
        (lambda x: x.tobytes(), "numpy.ndarray.tobytes cannot be traced"),
        (lambda x: np.histogram(x, "auto"), "give their number"),
        (lambda x: np.quantile(x, 0.5, weights=x), "numpy.quantile cannot be traced with these arguments"),
        (lambda x: np.ndarray(x.shape), "xp.zeros"),
        (lambda x: [x[i] for i in range(len(x))], "xp.scan"),
    ],
)
def test_a_refusal_has_its_name_and_the_users_line(function, message):
    with pytest.raises(ow.TraceError, match=message) as raised:
        ow.jit(function)(np.ones(3))
    assert f'test_stand_ins.py", line {function.__code__.co_firstlineno}, in <lambda>\n    (lambda x' in str(
        raised.value
    )
