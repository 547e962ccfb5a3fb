import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from onnxweld._cli import main
from support import normal, parse

X = normal(4, 3)
HOSTILE_NAME = '<b>"x"</b> [red]\x1b[31m'


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("g (float[N,3] X) => (Y) { a = Log(X) Y = Neg(a) }")
    model.graph.node[0].name = HOSTILE_NAME
    onnx.save(model, "m.onnx")
    np.save("x.npy", X)
    np.savez("x.npz", X=X)
    np.save("wide.npy", X.astype(np.float64))
    onnx.save_tensor(onnx.numpy_helper.from_array(X, "X"), "x.pb")
    for name in ("junk.npz", "junk.pb", "junk.onnx"):
        (tmp_path / name).write_text("not what it seems")


def run(capsys, command):
    status = main(command.split())
    return status, *capsys.readouterr()


def test_run_makes_up_inputs(capsys):
    status, out, _ = run(capsys, "run m.onnx --dim N=7")
    assert status == 0
    assert "float32" in out
    assert "[7, 3]" in out


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("source", ["x.npy", "X=x.npy", "x.npz", "x.pb"])
def test_run_reads_inputs_and_writes_any_value(capsys, source):
    status, out, _ = run(capsys, f"run m.onnx --input {source} --value a --json --output out.npz")
    assert status == 0
    printed = json.loads(out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))
    np.testing.assert_allclose(np.array(printed["a"], float), np.log(X), rtol=1e-6)
    np.testing.assert_allclose(np.load("out.npz")["a"], np.log(X), rtol=1e-6)


def test_profile_names_the_users_nodes_as_text(capsys):
    status, out, _ = run(capsys, "profile m.onnx --dim N=2 --repeat 2 --number 3")
    assert status == 0
    assert '<b>"x"</b> [red]\\x1b[31m, Y' in out
    assert "\x1b" not in out


def test_profile_gives_json_rows(capsys):
    _, out, _ = run(capsys, "profile m.onnx --dim N=1000 --no-optimize --repeat 3 --number 2 --json")
    result = json.loads(out)
    assert [(row["op_type"], row["nodes"]) for row in result["rows"]] == [("Log", [HOSTILE_NAME]), ("Neg", ["Y"])]
    assert sum(row["share"] for row in result["rows"]) == pytest.approx(1)
    for timing in [*result["rows"], result["wall"]["1000"]]:
        assert 0 < timing["min"] <= timing["median"] <= timing["max"]
        assert timing["total"] == pytest.approx(6 * timing["mean"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run none.onnx", "No such file"),
        ("run junk.onnx", "not an ONNX model"),
        ("run m.onnx --input wide.npy", "expected float32[N,3], got float64[4,3]"),
        ("run m.onnx --input none.npy", "No such file"),
        ("run m.onnx --input junk.npz", "not a whole .npz file"),
        ("run m.onnx --input junk.pb", "not a whole .pb file"),
        ("run m.onnx --input x.npy --input x.npy", "one input too many"),
        ("run m.onnx --output nowhere/out.npz", "cannot write"),
        ("profile m.onnx --dim M=3", "no input has an axis 'M'; the open axes are: N"),
    ],
)
def test_a_users_mistake_is_one_line_and_status_two(capsys, command, message):
    status, out, err = run(capsys, command)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_bad_use_from_the_shell_is_status_two():
    done = subprocess.run(
        [sys.executable, "-m", "onnxweld", "run", "m.onnx", "--dim", "N"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "expected NAME=SIZE" in done.stderr
