"""Attention's backward pass computes the weights again, so the scores are neither saved nor ever whole."""

import functools
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import onnxweld as ow
import onnxweld.torch
from support import assert_same, normal, parse
from support.gradients import central_differences

SCORES = "t = Transpose<perm = [0, 1, 3, 2]>(K)  s = MatMul(Q, t)"
RESULT = "Y = MatMul(p, V)"


def model_of(body, mask=None, dtype="float"):
    inputs = ", ".join(f"{dtype}[?,?,?,?] {name}" for name in "QKV") + (f", {mask}[?,?,?,?] M" if mask else "")
    numbers = {"half": 0.5, "low": -3, "lowest": "-inf", "zero": 0, "ratio": 0.25}
    constants = ", ".join(f"{dtype} {name} = {{{value}}}" for name, value in numbers.items())
    return parse(f"g ({inputs}) => ({dtype}[?,?,?,?] Y) <{constants}, bool on = {{1}}> {{ {body} }}", opset=24)


def operands(queries=70, keys=101, depth=9, channels=21, heads=2, key_heads=2):
    shapes = (2, heads, queries, depth), (2, key_heads, keys, depth), (2, key_heads, keys, channels)
    return {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(zip("QKV", shapes, strict=True))}


def flags(*shape):
    return normal(*shape, seed=7) > -0.5


def check(model, feeds, function):
    """The result and the gradients are torch's in float64, and nothing as large as the scores is saved."""
    passes = ow.ForwardBackward(model, wrt=["Q", "K", "V"])
    [y], saved = passes.forward(feeds)
    seed = normal(*y.shape, seed=9)
    tensors = [torch.tensor(x.astype(np.float64) if x.dtype != bool else x) for x in feeds.values()]
    expected = function(*[x.requires_grad_() for x in tensors[:3]], *tensors[3:])
    wanted = [expected, *torch.autograd.grad(expected, tensors[:3], torch.tensor(seed).double())]
    got = [y, *passes.backward(saved, [seed]).values()]
    exported = ow.grad(model, wrt=["Q", "K", "V"])
    assert {node.domain for node in exported.graph.node} == {""}
    fused, as_written = (ow.InferenceSession(exported, optimize=optimize) for optimize in (True, False))
    for results in got, *(session.run(None, feeds | {"Y_grad": seed}) for session in (fused, as_written)):
        assert_same(results, [x.detach().float().numpy() for x in wanted], rtol=1e-4, atol=2e-5)
    positions = feeds["Q"].shape[2] + feeds["K"].shape[2]
    assert saved.nbytes <= sum(4 * x.size for x in feeds.values()) + 8 * (positions + 1)  # A mask may be floats.
    if feeds["K"].size and y.size:
        assert count_steps(exported, feeds | {"Y_grad": seed}) == {"FlashAttention": 1, "FlashAttentionGradient": 1}


def count_steps(model, feeds):
    """Those that multiply matrices."""
    kinds = [row["op_type"].removesuffix("+Fused") for row in ow.profile(model, feeds, repeat=1, number=1).rows]
    return Counter(kind for kind in kinds if "Attention" in kind or "MatMul" in kind)


SIZES = [{}, {"queries": 1, "keys": 1}, {"queries": 97, "keys": 5, "depth": 70, "channels": 1}, {"key_heads": 1}]


@pytest.mark.parametrize("sizes", [*SIZES, {"heads": 6}, {"queries": 0}, {"keys": 0}])
@pytest.mark.parametrize("causal", [False, True])
def test_the_operator(sizes, causal):
    def attend(q, k, v):
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
        scores = q @ k.mT / q.shape[-1] ** 0.5
        return scores.masked_fill(torch.ones(scores.shape).triu(1).bool() & causal, -np.inf).softmax(-1) @ v

    check(model_of(f"Y = Attention<is_causal = {int(causal)}>(Q, K, V)"), operands(**sizes), attend)


@pytest.mark.parametrize("shape", [(2, 1, 1, 101), (1, 1, 70, 101), (2, 2, 70, 101)])
@pytest.mark.parametrize("dtype", ["bool", "float"])
def test_the_operators_masks(shape, dtype):
    seen = flags(*shape)
    seen[..., :20] = seen[..., 60:] = seen[0, 0, 0] = False
    mask = seen if dtype == "bool" else np.where(seen, normal(*shape), -np.inf).astype(np.float32)
    check(model_of("Y = Attention(Q, K, V, M)", dtype), operands() | {"M": mask}, F.scaled_dot_product_attention)


SPELLINGS = {
    "added": ("h = Mul(s, half) m = Add(M, h) p = Softmax(m)", "float", lambda s, m: (s / 2 + m).softmax(-1)),
    "added twice": ("a = Add(s, M) m = Add(a, M) p = Softmax(m)", "float", lambda s, m: (s + 2 * m).softmax(-1)),
    "hidden": ("m = Where(M, s, lowest) p = Softmax(m)", "bool", lambda s, m: s.where(m, -np.inf).softmax(-1)),
    "replaced": ("m = Where(M, low, s) p = Softmax(m)", "bool", lambda s, m: s.where(~m, -3).softmax(-1)),
    "given dropout": ("w = Softmax(s) d = Div(M, half) p = Mul(d, w)", "float", lambda s, m: s.softmax(-1) * 2 * m),
    "halved": ("m = Add(s, M) w = Softmax(m) p = Mul(w, half)", "float", lambda s, m: (s + m).softmax(-1) / 2),
    "capped": (
        "h = Mul(s, half) c = Tanh(h) e = Mul(low, c) m = Add(e, M) p = Softmax(m)",
        "float",
        lambda s, m: (m - 3 * (s / 2).tanh()).softmax(-1),
    ),
    "capped and hidden": (
        "c = Tanh(s) m = Where(M, c, lowest) p = Softmax(m)",
        "bool",
        lambda s, m: s.tanh().where(m, -np.inf).softmax(-1),
    ),
    "with Exp": (
        "a = Constant<value_ints = [-1]>() m = Add(s, M) x = ReduceMax(m, a) d = Sub(m, x) "
        "e = Exp(d) z = ReduceSum(e, a) p = Div(e, z)",
        "float",
        lambda s, m: (s + m).softmax(-1),
    ),
    "given flags": (
        "w = Softmax(s) d = Cast<to = 1>(M) p = Mul(w, d)",
        "bool",
        lambda s, m: s.softmax(-1) * m,
    ),
    "without NaN": (
        "m = Add(s, M) w = Softmax(m) n = IsNaN(w) p = Where(n, zero, w)",
        "float",
        lambda s, m: (s + m).softmax(-1),
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("shape", [(2, 1, 1, 101), (1, 2, 70, 101)])
def test_attention_that_is_spelled_out(spelling, shape):
    body, dtype, weights = SPELLINGS[spelling]
    feeds = operands() | {"M": flags(*shape) if dtype == "bool" else normal(*shape)}
    check(model_of(f"{SCORES} {body} {RESULT}", dtype), feeds, lambda q, k, v, m: weights(q @ k.mT, m) @ v)


def check_in_float64(model, feeds, function, wrt="QKV"):
    """A number that was rounded to float32 on the way would show."""
    feeds = {name: x if x.dtype == bool else np.float64(x) for name, x in feeds.items()}
    tensors = {name: torch.tensor(x, requires_grad=name in wrt) for name, x in feeds.items()}
    expected = function(*tensors.values())
    seed = np.float64(normal(*expected.shape, seed=9))
    wanted = [expected.detach(), *torch.autograd.grad(expected, [tensors[name] for name in wrt], torch.tensor(seed))]
    passes, exported = ow.ForwardBackward(model, wrt=list(wrt)), ow.grad(model, wrt=list(wrt))
    [y], saved = passes.forward(feeds)
    assert saved.nbytes <= sum(8 * x.size for x in (*feeds.values(), y))
    feeds["Y_grad"] = seed
    for got in [y, *passes.backward(saved, [seed]).values()], ow.InferenceSession(exported).run(None, feeds):
        assert_same(got, [x.numpy() for x in wanted], rtol=1e-10, atol=1e-12)
    if feeds["K"].size and y.size:
        assert count_steps(exported, feeds) == {"FlashAttention": 1, "FlashAttentionGradient": 1}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("shape", [(2, 1, 1, 101), (1, 2, 70, 101)])
def test_each_spelling_in_float64(spelling, shape):
    body, dtype, weights = SPELLINGS[spelling]
    feeds = operands() | {"M": flags(*shape) if dtype == "bool" else normal(*shape)}
    body = f"{SCORES} {body.replace('to = 1>', 'to = 11>')} {RESULT}"
    model = model_of(body, dtype.replace("float", "double"), "double")
    check_in_float64(model, feeds, lambda q, k, v, m: weights(q @ k.mT, m) @ v)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("sizes", [*SIZES, {"queries": 0}, {"keys": 0}])
def test_any_sizes_in_float64_with_a_scale_that_float32_lacks(sizes):
    body = f"{SCORES} h = Div(s, low) p = Softmax(h) y = MatMul(p, V) Y = Tanh(y)"
    model = model_of(body, dtype="double")
    check_in_float64(model, operands(**sizes), lambda q, k, v: ((q @ k.mT / -3).softmax(-1) @ v).tanh())


@pytest.mark.parametrize("shape", [(1, 2, 70, 101), (2, 1, 1, 101)])
def test_a_trained_mask_in_float64(shape):
    model = model_of(f"{SCORES} m = Add(s, M) p = Softmax(m) {RESULT}", "double", "double")
    check_in_float64(
        model, operands() | {"M": normal(*shape)}, lambda q, k, v, m: (q @ k.mT + m).softmax(-1) @ v, "QKVM"
    )


@pytest.mark.parametrize(("dtype", "numbers"), [("float", np.float32), ("double", np.float64)])
def test_the_nan_of_a_query_that_sees_no_key_stops_at_the_mask(dtype, numbers):
    seen, feeds = flags(1, 1, 70, 101), {name: numbers(x) for name, x in operands().items()}
    seen[0, 0, 3] = False
    model = model_of(f"{SCORES} m = Where(M, s, lowest) p = Softmax(m) {RESULT}", "bool", dtype)
    seed = numbers(normal(2, 2, 70, 21))
    got = ow.InferenceSession(ow.grad(model, wrt=["Q", "K"])).run(None, feeds | {"M": seen, "Y_grad": seed})[1:]
    q, k, v = (torch.tensor(x, requires_grad=True) for x in feeds.values())
    y = (q @ k.mT).where(torch.tensor(seen), -np.inf).softmax(-1) @ v
    assert np.isfinite(got[1]).all()
    assert_same(got, [x.numpy() for x in torch.autograd.grad(y, [q, k], torch.tensor(seed))], rtol=1e-3, atol=1e-4)


def test_a_query_that_sees_no_key_in_float64():
    seen = flags(2, 1, 70, 101)
    seen[0, 0, 3] = False
    model = model_of("Y = Attention<scale = 0.25>(Q, K, V, M)", "bool", "double")
    check_in_float64(model, operands() | {"M": seen}, functools.partial(F.scaled_dot_product_attention, scale=0.25))


@pytest.mark.parametrize("hidden_queries", [[], [3, 69]])
def test_a_mask_that_is_stretched_along_the_keys(hidden_queries):
    seen = np.ones((2, 1, 70, 1), bool)
    seen[1, 0, hidden_queries] = False
    model = model_of(f"{SCORES} m = Where(M, s, low) p = Softmax(m) {RESULT}", "bool")
    check(model, operands() | {"M": seen}, lambda q, k, v, m: (q @ k.mT).where(m, -3).softmax(-1) @ v)


def test_attention_of_one_sequence_and_one_head():
    body = "t = Transpose(K) s = MatMul(Q, t) p = Softmax(s) Y = MatMul(p, V)"
    model = parse(f"g (double[?,?] Q, double[?,?] K, double[?,?] V) => (double[?,?] Y) {{ {body} }}")
    feeds = {name: x[0, 0] for name, x in operands().items()}
    check_in_float64(model, feeds, lambda q, k, v: (q @ k.mT).softmax(-1) @ v)


def test_attention_in_einsum():
    body = (
        's = Einsum<equation = "bhid,bhjd->bhij">(Q, K) p = Softmax(s) Y = Einsum<equation = "bhij,bhjd->bhid">(p, V)'
    )
    check(model_of(body), operands(), lambda q, k, v: (q @ k.mT).softmax(-1) @ v)


def test_a_query_whose_keys_all_have_the_lowest_mask_weighs_them_evenly():
    mask = np.zeros((1, 1, 70, 101), np.float32)
    mask[..., 3, :] = mask[..., 50:] = np.finfo(np.float32).min
    model = model_of(f"{SCORES} m = Add(s, M) p = Softmax(m) {RESULT}", "float")
    check(model, operands() | {"M": mask}, lambda q, k, v, m: (q @ k.mT + m).softmax(-1) @ v)


def test_the_gradients_are_those_of_finite_differences():
    feeds, body = operands(5, 6, 3, 2), "Y = Attention<is_causal = 1>(Q, K, V)"
    passes, seed = ow.ForwardBackward(model_of(body)), normal(2, 2, 5, 2)
    wide = ow.InferenceSession(model_of(body, dtype="double")), {name: np.float64(x) for name, x in feeds.items()}
    for name, got in passes.backward(passes.forward(feeds)[1], [seed]).items():
        np.testing.assert_allclose(got, central_differences(*wide, {"Y": seed}, name), rtol=1e-4, atol=1e-5)


def test_the_operator_caps_its_scores():
    def attend(q, k, v):
        scores = 1.5 * (q @ k.mT / 3 / 1.5).tanh()
        return scores.masked_fill(torch.ones(scores.shape).triu(1).bool(), -np.inf).softmax(-1) @ v

    check(model_of("Y = Attention<is_causal = 1, softcap = 1.5>(Q, K, V)"), operands(key_heads=1), attend)


def test_a_sum_of_exponentials_along_the_queries_is_no_softmax_of_attention():
    body = "a = Constant<value_ints = [2]>() x = ReduceMax(s, a) d = Sub(s, x) e = Exp(d) z = ReduceSum(e, a)"
    feeds = operands()
    [y], _ = ow.ForwardBackward(model_of(f"{SCORES} {body} p = Div(e, z) {RESULT}")).forward(feeds)
    q, k, v = map(torch.tensor, feeds.values())
    assert_same(y, ((q @ k.mT).softmax(2) @ v).numpy(), rtol=1e-4, atol=2e-5)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("shape", [(1, 2, 70, 101), (2, 1, 70, 101), (2, 2, 70, 101), (1, 2, 1, 101), (1, 1, 70, 1)])
@pytest.mark.parametrize("cap", [0, 2])
def test_a_mask_that_is_trained_gets_its_gradient(shape, cap):
    mask, seed = normal(*shape), normal(2, 2, 70, 21, seed=9)
    mask[..., 80:] = -np.inf
    feeds = operands() | {"M": mask}
    capped = "c = Tanh(s) e = Div(c, half)" if cap else "e = Identity(s)"
    model = model_of(f"{SCORES} {capped} m = Add(e, M) p = Softmax(m) {RESULT}", "float")
    q, k, v, m = tensors = [torch.tensor(np.float64(x), requires_grad=True) for x in feeds.values()]
    y = ((cap * (q @ k.mT).tanh() if cap else q @ k.mT) + m).softmax(-1) @ v
    wanted = [x.float().numpy() for x in torch.autograd.grad(y, tensors, torch.tensor(seed).double())]
    passes = ow.ForwardBackward(model)
    saved = passes.forward(feeds)[1]
    assert saved.nbytes <= sum(x.nbytes for x in feeds.values())
    exported = ow.InferenceSession(ow.grad(model)).run(None, feeds | {"Y_grad": seed})[1:]
    for got in list(passes.backward(saved, [seed]).values()), exported:
        assert_same(got, wanted, rtol=1e-4, atol=5e-5)
    assert count_steps(ow.grad(model), feeds | {"Y_grad": seed}) == {"FlashAttention": 1, "FlashAttentionGradient": 1}


@pytest.mark.usefixtures("simd_target")
def test_each_simd_target():
    mask = np.where(np.tri(70, 101, 20) * flags(70, 101), 0, -1e9).astype(np.float32)[None, None]
    model = model_of(f"{SCORES} m = Add(s, M) p = Softmax(m) {RESULT}", "float")
    check(model, operands() | {"M": mask}, lambda q, k, v, m: (q @ k.mT + m).softmax(-1) @ v)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("dtype", ["float", "double"])
def test_both_passes_and_the_returned_weights_have_the_same_dropout(recompute, dtype):
    inputs = ", ".join(f"{dtype}[?,?,?,?] {name}" for name in "QKV")
    model = parse(f"""g ({inputs}) => ({dtype}[?,?,?,?] Y, bool[?,?,?,?] kept) <float ratio = {{0.25}}, bool on = {{1}}>
        {{ {SCORES} w = Softmax(s) p, kept = Dropout(w, ratio, on) {RESULT} }}""")
    numbers = np.float32 if dtype == "float" else np.float64
    feeds, seed = {name: numbers(x) for name, x in operands().items()}, numbers(normal(2, 2, 70, 21))
    passes = ow.ForwardBackward(model, recompute=recompute)
    (y, kept), saved = passes.forward(feeds)
    q, k, v = (torch.tensor(x, requires_grad=True) for x in feeds.values())
    expected = ((q @ k.mT).softmax(-1) * torch.tensor(kept) / 0.75) @ v
    wanted = [expected.detach(), *torch.autograd.grad(expected, [q, k, v], torch.tensor(seed))]
    assert_same([y, *passes.backward(saved, [seed]).values()], [x.numpy() for x in wanted], rtol=1e-3, atol=1e-4)
    assert saved.nbytes <= sum(x.nbytes for x in feeds.values()) + 8
    # Each axis, and each call, has draws of its own: two then agree with a chance of 0.75² + 0.25².
    assert kept.mean() == pytest.approx(0.75, abs=0.02)
    for other in [passes.forward(feeds)[0][1], *(np.roll(kept, 1, axis) for axis in range(4))]:
        assert (kept == other).mean() == pytest.approx(0.625, abs=0.03)


def test_dropout_with_a_seed_keeps_numpys_numbers_and_holds_only_their_flags():
    model = model_of(f"{SCORES} w = Softmax(s) p = Dropout<seed = 5>(w, ratio, on) {RESULT}")
    feeds, seed = operands(queries=300, keys=400, channels=5), normal(2, 2, 300, 5)
    kept = np.random.RandomState(5).uniform(size=(2, 2, 300, 400)) >= 0.25
    q, k, v = (torch.tensor(x, requires_grad=True) for x in feeds.values())
    expected = ((q @ k.mT).softmax(-1) * torch.tensor(kept) / 0.75) @ v
    wanted = [x.numpy() for x in (expected.detach(), *torch.autograd.grad(expected, [q, k, v], torch.tensor(seed)))]
    passes, exported = ow.ForwardBackward(model), ow.grad(model)
    [y], saved = passes.forward(feeds)
    assert_same([y, *passes.backward(saved, [seed]).values()], wanted, rtol=1e-3, atol=1e-4)
    assert saved.nbytes <= kept.size + sum(x.nbytes for x in feeds.values())
    assert {node.domain for node in exported.graph.node} == {""}
    feeds["Y_grad"] = seed
    assert_same(ow.InferenceSession(exported).run(None, feeds), wanted, rtol=1e-3, atol=1e-4)
    [arena] = ow.profile(exported, feeds, repeat=1, number=1).arena.values()
    assert arena < 1.25 * kept.size


@pytest.mark.parametrize("comparison", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
def test_a_gradient_draws_what_its_model_draws_with_the_same_seed(comparison):
    first = np.float32(np.random.RandomState(3).uniform())  # The bound is met exactly.
    model = parse(f"""g (float[N] X) => (float[N] Y) <float bound = {{{float(first)!r}}}> {{
        u = RandomUniformLike<seed = 3.0>(X) k = {comparison}(u, bound) f = Cast<to = 1>(k) Y = Mul(X, f) }}""")
    session, passes, feeds = ow.InferenceSession(model), ow.ForwardBackward(model), {"X": normal(5000)}
    for _ in range(2):
        np.testing.assert_array_equal(passes.forward(feeds)[0], session.run(None, feeds))


def test_an_exported_gradient_draws_its_dropout_in_standard_operators():
    gradient = ow.grad(model_of(f"{SCORES} w = Softmax(s) p = Dropout(w, ratio, on) {RESULT}"))
    assert {node.domain for node in gradient.graph.node} == {""}
    feeds = operands() | {"Y_grad": normal(2, 2, 70, 21)}
    y, _, _, of_values = ow.InferenceSession(gradient).run(None, feeds)
    # The result is linear in the values, so these agree only if both passes have the same mask.
    assert np.vdot(y, feeds["Y_grad"]) == pytest.approx(np.vdot(feeds["V"], of_values), abs=1e-2)


def test_an_exported_gradient_has_the_dropout_that_it_returns():
    inputs = ", ".join(f"float[?,?,?,?] {name}" for name in "QKV")
    model = parse(f"""g ({inputs}) => (float[?,?,?,?] Y, bool[?,?,?,?] kept) <float ratio = {{0.25}}, bool on = {{1}}>
        {{ {SCORES} w = Softmax(s) p, kept = Dropout(w, ratio, on) {RESULT} }}""")
    feeds, seed = operands(), normal(2, 2, 70, 21)
    y, kept, *gradients = ow.InferenceSession(ow.grad(model)).run(None, feeds | {"Y_grad": seed})
    q, k, v = (torch.tensor(x, requires_grad=True) for x in feeds.values())
    expected = ((q @ k.mT).softmax(-1) * torch.tensor(kept) / 0.75) @ v
    wanted = [expected.detach(), *torch.autograd.grad(expected, [q, k, v], torch.tensor(seed))]
    assert_same([y, *gradients], [x.numpy() for x in wanted], rtol=1e-3, atol=1e-4)
    assert kept.mean() == pytest.approx(0.75, abs=0.02)


def test_an_exported_gradient_can_be_differentiated_again():
    feeds, body = operands(5, 6, 3, 2) | {"Y_grad": normal(2, 2, 5, 2)}, "Y = Attention<is_causal = 1>(Q, K, V)"
    first, wide = (ow.grad(model_of(body, dtype=dtype), wrt=["Q"]) for dtype in ("float", "double"))
    second = ow.grad(first, wrt=["K"], loss_output="Q_grad", suffix="_again")
    [got] = ow.InferenceSession(second).run(["K_again"], feeds)
    wide_feeds, seeds = {name: np.float64(x) for name, x in feeds.items()}, {"Q_grad": np.ones((2, 2, 5, 3))}
    expected = central_differences(ow.InferenceSession(wide), wide_feeds, seeds, "K")
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4)


def in_einsum(q, k, v, seen):
    scores = torch.einsum("bhid,bhjd->bhij", q, k).masked_fill(~seen, -1e9)
    return torch.einsum("bhij,bhjd->bhid", scores.softmax(-1), v)


def with_heads_in_the_batch(q, k, v, seen):
    scores = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).unflatten(0, q.shape[:2]) + seen.float()
    return torch.bmm(F.dropout(scores.flatten(0, 1).softmax(-1), 0.1), v.flatten(0, 1)).view(q.shape)


def with_a_trained_bias(q, k, v, seen):
    return F.scaled_dot_product_attention(q, k, v, k.sum(-1)[:, :, None])


IN_TORCH = {
    "trained bias": with_a_trained_bias,
    "capped": lambda q, k, v, _: (torch.tanh(q @ k.mT / 5) * 5).softmax(-1) @ v,
    "padded": F.scaled_dot_product_attention,
    "causal": lambda q, k, v, _: F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True),
    "dropout": functools.partial(F.scaled_dot_product_attention, dropout_p=0.1),
    "einsum": in_einsum,
    "bmm and dropout": with_heads_in_the_batch,
}


class SelfAttention(torch.nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.project, self.attend = torch.nn.Linear(4, 48), attend

    def forward(self, x, seen):
        q, k, v = self.project(x).unflatten(-1, (3, 4, 4)).permute(2, 0, 3, 1, 4)
        return self.attend(q, k, v, seen[:, None, None]).transpose(1, 2).flatten(2)


@pytest.mark.parametrize("spelling", IN_TORCH)
def test_a_trainer_of_torchs_attention_never_holds_the_scores(spelling):
    net, length = SelfAttention(IN_TORCH[spelling]), 400
    x, seen, target = normal(2, length, 4), flags(2, length), normal(2, length, 16)
    seen[1] = False
    model = onnxweld.torch.export(net, (torch.tensor(x[:, :9]), torch.tensor(seen[:, :9])))
    trainer = ow.Trainer(model, optimizer=ow.SGD(1.0))
    [arena] = trainer.profile({"x": x, "seen": seen}, target, repeat=1, number=1).arena.values()
    assert arena < 2 * 4 * length * length  # Less than a byte for each score.
    loss = F.mse_loss(net(torch.tensor(x), torch.tensor(seen)), torch.tensor(target))
    loss.backward()
    # Dropout's draws are not torch's, but its noise is small in a mean over so many keys.
    tolerance = 3e-3 if "dropout" in spelling else 1e-6
    assert trainer.step({"x": x, "seen": seen}, target) == pytest.approx(loss.item(), abs=tolerance)
    for name, weight in net.named_parameters():
        np.testing.assert_allclose(trainer.weights[name], (weight - weight.grad).detach(), atol=tolerance)


@pytest.mark.parametrize("spelling", IN_TORCH)
def test_an_exported_gradient_of_torchs_attention_never_holds_the_scores(spelling):
    net, length = SelfAttention(IN_TORCH[spelling]), 400
    x, seen = normal(2, length, 4), flags(2, length)
    model = onnxweld.torch.export(net, (torch.tensor(x[:, :9]), torch.tensor(seen[:, :9])))
    gradient = ow.grad(model, wrt=["x"])
    feeds = {"x": x, "seen": seen, f"{model.graph.output[0].name}_grad": normal(2, length, 16)}
    feeds |= {port.name: np.array(True) for port in gradient.graph.input if port.name not in feeds}
    [arena] = ow.profile(gradient, feeds, repeat=1, number=1).arena.values()
    assert arena < 2 * 4 * length * length
