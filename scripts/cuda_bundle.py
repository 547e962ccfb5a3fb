"""Write dist/onnxweld-cuda.tar.gz: all that tests and times the CUDA back end on a machine with no network."""

import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx

from onnxweld.bench._suites import tabular

ROOT = Path(__file__).parents[1]
NAME = "onnxweld-cuda"
MOST_BYTES = 40_000_000

FILES = [
    "pyproject.toml",
    "benchmarks/gpu.py",
    "benchmarks/rounds.py",
    "tests/cuda/*.py",
    "tests/cuda/*.txt",
    "tests/python/conformance/*onnx_backend*",
    "tests/python/support/*.py",
]

#: They need the stand-in, or the engine's source.
LEFT_OUT = {"test_stand_in.py", "test_headers.py"}


def save_tabular_models(folder: Path) -> None:
    """Save each with some rows, since that machine could not train them."""
    folder.mkdir()
    for case in tabular.CASES:
        _, inputs, model = case.load()
        onnx.save(model, folder / f"{case.name}.onnx")
        np.savez(folder / f"{case.name}.npz", **{model.graph.input[0].name: inputs(1000)})


def main(*wheels: str) -> None:
    """Unpack the wheels where a checkout has the package, so that the tests find it as they always do.

    Beside our own are those of onnx and ml_dtypes, since the answers of ONNX's backend tests change with both.
    """
    with tempfile.TemporaryDirectory() as parent:
        bundle = Path(parent, NAME)
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as contents:
                contents.extractall(bundle / "python")
        for source in (path for pattern in FILES for path in ROOT.glob(pattern) if path.name not in LEFT_OUT):
            target = bundle / source.relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
        shutil.move(bundle / "tests/cuda/check.py", bundle)
        save_tabular_models(bundle / "models")
        archive = Path(shutil.make_archive(str(ROOT / "dist" / NAME), "gztar", parent, NAME))
    print(f"{archive}: {archive.stat().st_size / 1e6:.1f} MB")
    if archive.stat().st_size > MOST_BYTES:
        sys.exit("That is over the limit of 40 MB.")


if __name__ == "__main__":
    main(*sys.argv[1:])
