"""The project keeps to its own rules, and its manual to the product."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
ROOMS = ["base", "kernels", "graph", "format", "ops", "compiler", "runtime", "measure"]
PUBLIC_HEADERS = {"signature": "graph", "expr": "graph", "model": "runtime", "session": "runtime"}
PUBLIC_HEADERS |= {"profile": "measure", "onnxweld": "measure"}


def room_of(include):
    folder, _, name = include.partition("/")
    return ROOMS.index(PUBLIC_HEADERS.get(Path(name).stem, "base") if folder == "onnxweld" else folder)


def test_each_folder_includes_only_those_before_it():
    files = [(base, path) for base in (ROOT / "src", ROOT / "include") for path in base.rglob("*.*")]
    backwards = [
        (path.name, included)
        for base, path in files
        for included in re.findall(r'#include "(.+)"', path.read_text())
        if room_of(included) > room_of(path.relative_to(base).as_posix())
    ]
    assert files
    assert backwards == []


def test_the_demo_checks_its_model_and_reports_its_speed():
    printed = subprocess.check_output([sys.executable, ROOT / "examples/demo.py"], text=True)
    assert "held-out predictions match scikit-learn's" in printed
    assert re.search(r"MatMul\+Fused .* MatMul, Add, Relu", printed)
    assert re.search(r"10000 .* µs .* µs +[\d.]+x", printed)
