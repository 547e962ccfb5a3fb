"""The keys of the dicts that the package gives, a line each."""

import json

import numpy as np

import onnxweld as ow
from onnxweld import bench
from support import parse


def tiny_model():
    return parse("net (float[N,2] X) => (float[N,2] Y) <float[2,2] W = {1, 2, 3, 4}> { Y = MatMul(X, W) }")


def samples():
    model, x = tiny_model(), np.ones((3, 2), np.float32)
    profile = ow.profile(model, {"X": x}, repeat=1, number=1)
    yield "a timing", ow.measure_time(int, repeat=1, number=1)
    yield "a timing of Profile.wall", profile.wall[3]
    yield "a row of Profile.rows", profile.rows[0]
    yield "a row of Comparison.rows", ow.compare(model, {"X": x}, against=model).rows[0]
    yield "max_diff's result", ow.max_diff(x, x)
    yield "CallTree.to_json's result", json.loads(ow.profile_calls(int).to_json())
    yield "an epoch of Trainer.history", ow.Trainer(model).fit(x, x, epochs=1).history[0]
    yield "functions.names' result", ow.functions.names()

    [timed] = bench.run([bench.Case("tiny", lambda: (model, x))], runtimes="onnxweld", warmup=1, repeat=2)
    converted, *_ = bench.validate_sklearn(models="MaxAbsScaler", dtypes="float32", runtimes="onnxweld", batch_sizes=())
    for name, row in ("bench.run", timed), ("bench.validate_sklearn", converted):
        assert row["status"] == "ok", row
        yield f"a row of {name}", row
    yield "a row's machine", timed["machine"]


def lines():
    for what, sample in samples():
        yield from (f"{what} has {key}" for key in sorted(sample))
