import json
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

import onnxweld as ow
from onnxweld._cli import main
from support import parse

STAGES = ["read", "normalise", "simplify", "specialise", "fuse", "lay-out"]
NET = """g (float[N, 4] X) => (float[N, N] Y) <float one = {1}> {
    two = Add(one, one)
    t = Transpose(X)
    product = MatMul(X, t)
    scaled = Mul(product, two)
    Y = Softmax(scaled)
}"""
WAITS_FOR_DATA = """g (float[N] X) => (Y, Z) {
    size = Abs(X)
    found = NonZero(size)
    Y = Cast <to = 1> (found)
    Z = Transpose(X)
}"""


@pytest.fixture
def show(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(graph, *flags, status=0):
        onnx.save(parse(graph), "model.onnx")
        assert main(["show", "model.onnx", *flags]) == status
        printed = capsys.readouterr()
        return printed.out if status == 0 else printed.err

    return run


def operators(listing):
    return [node["op_type"] for node in listing["nodes"]]


def test_each_stage_shows_its_work(show):
    after = {stage: json.loads(show(NET, "--stage", stage, "--dim", "N=5", "--json")) for stage in STAGES}
    assert operators(after["read"]) == operators(after["normalise"]) == ["Add", "Transpose", "MatMul", "Mul", "Softmax"]
    assert after["simplify"]["initializers"] == [{"name": "two", "type": "float32[]", "contents": "2"}]
    assert "Exp" in operators(after["specialise"])
    assert [listing["outputs"][0]["type"] for listing in after.values()] == ["float32[N,N]"] * 3 + ["float32[5,5]"] * 3
    view = next(node for node in after["fuse"]["nodes"] if node["op_type"] == "View")
    assert (view["name"], view["attributes"]) == ("t", {"strides": "[1,4]"})
    steps = [row["op_type"] for row in ow.profile("model.onnx", {"X": [[1.0] * 4] * 5}, repeat=1, number=1).rows]
    assert operators(after["lay-out"]) == steps
    assert len(after["fuse"]["groups"]) == len(steps)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("flags", [[], ["--no-optimize"]])
@pytest.mark.parametrize("graph", [NET, WAITS_FOR_DATA], ids=["direct", "staged"])
def test_every_value_is_listed_before_it_is_read(show, graph, stage, flags):
    listing = json.loads(show(graph, "--stage", stage, "--dim", "N=5", "--json", *flags))
    known = {value["name"] for value in listing["inputs"] + listing["initializers"]}
    for node in listing["nodes"]:
        assert set(node["inputs"]) <= known
        known |= {value["name"] for value in node["outputs"]}
    assert {output["value"] for output in listing["outputs"]} <= known


def test_what_waits_for_data_is_shown_with_its_real_size(show):
    text = show(WAITS_FOR_DATA, "--stage", "lay-out", "--dim", "N=7")
    assert "2 plans" in text
    assert "Fused(found) -> Y: float32[1,7] @ output" in text


def test_an_unknown_operator_can_be_read_but_not_compiled(show):
    graph = "g (float[2] X) => (float[2] Y) { Y = my.Odd(X) }"
    assert "my.Odd(X) -> Y" in show(graph)
    assert "not supported: my.Odd" in show(graph, "--stage", "normalize", status=2)


def test_the_name_of_the_output_chooses_its_format(show):
    for name in ("g.txt", "g.dot", "g.svg", "g.json"):
        assert show(NET, "--output", name) == ""
    assert Path("g.txt").read_text() == ow.to_text(parse(NET))
    assert Path("g.dot").read_text(encoding="utf-8") == ow.to_dot(parse(NET))
    assert ElementTree.parse("g.svg").getroot().tag.endswith("svg")
    assert len(json.loads(Path("g.json").read_text())["nodes"]) == 5
    assert "must end in .txt" in show(NET, "--output", "g.png", status=2)


def test_a_drawing_without_graphviz_says_how_to_get_it(show, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "apt install graphviz" in show(NET, "--output", "g.svg", status=2)
    assert not Path("g.svg").exists()
