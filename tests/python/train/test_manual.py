import re
from pathlib import Path

import numpy as np


def test_the_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/training.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert names["trainer"].history[-1]["validation_loss"] < 0.3
    np.testing.assert_allclose(names["gradients"]["X"], names["sensitivity"], atol=1e-7)
