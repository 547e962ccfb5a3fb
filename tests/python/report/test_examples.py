import re
import subprocess
import sys
from pathlib import Path

import onnx

from support import parse

ROOT = Path(__file__).parents[3]


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("relu (float[N,4] x) => (float[N,4] y) { y = Relu(x) }"), "model.onnx")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/reports.md").read_text(), re.DOTALL):
        exec(example, names)
    written = {path.name for path in tmp_path.iterdir()}
    assert written == {"model.onnx", "report.html", "rows.csv", "trace.json", "share.png", "runtimes.png"}


def test_the_example_script_reports_both_models_on_each_runtime(tmp_path):
    command = [sys.executable, ROOT / "examples/profile_sklearn.py", tmp_path, "--batch-sizes", "10", "--repeat", "1"]
    printed = subprocess.check_output(command, text=True)
    assert len(re.findall(r"^ +10( +[\d,.]+){3}$", printed, re.MULTILINE)) == 2
    for name in ("logistic_regression", "gaussian_process"):
        assert "Runtime against runtime" in (tmp_path / f"{name}.html").read_text()
