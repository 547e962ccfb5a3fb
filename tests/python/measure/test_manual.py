import re
from pathlib import Path


def test_the_examples_run(capsys):
    page = (Path(__file__).parents[3] / "docs/profiling.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert list(names["profile"].wall) == [1, 1000]
    assert "predict" in capsys.readouterr().out
