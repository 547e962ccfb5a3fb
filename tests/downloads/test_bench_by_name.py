"""The benchmark runner takes Hugging Face models by name."""

import pytest

from onnxweld import bench


@pytest.mark.parametrize(
    ("name", "source", "sizes"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "torch", [1, 8]),
        ("Xenova/all-MiniLM-L6-v2:onnx/model.onnx", "onnxruntime", [None]),
    ],
)
def test_minilm_is_right_and_timed(name, source, sizes):
    rows = list(bench.run(f"hf:{name}", runtimes="onnxweld", repeat=2, warmup=0, on_error="raise"))
    assert [(row["model"], row["source"], row["size"], row["status"]) for row in rows] == [
        (name, source, size, "ok") for size in sizes
    ]
    assert all(row["speedup"] > 0 for row in rows)
