import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxweld as ow
from support import assert_same, ints, normal, parse

X = normal(6)


@pytest.fixture
def path(tmp_path):
    """A Reshape whose target shape is stored externally."""
    model = parse("g (float[6] X) => (Y) { Y = Reshape(X, S) }")
    model.graph.initializer.append(numpy_helper.from_array(ints(3, 2), "S"))
    (tmp_path / "inside").mkdir()
    onnx.save(model, tmp_path / "inside/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return tmp_path / "inside/m.onnx"


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def test_any_tensor_may_be_external(path):
    assert_same(ow.InferenceSession(path).run(None, {"X": X}), [X.reshape(3, 2)])


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_paths_stay_inside_the_models_folder(path, way):
    outside = (path.parent / "m.data").rename(path.parent.parent / "m.data")
    (path.parent / "link").symlink_to(outside)
    relocate(path, {"relative": "../m.data", "absolute": str(outside), "link": "link"}[way])
    with pytest.raises(ow.ModelError, match="outside the model's folder"):
        ow.InferenceSession(path)


def test_a_cache_that_links_both_files_into_one_folder_loads(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(path.parent / name)
    assert ow.InferenceSession(tmp_path / "snapshot/m.onnx").run(None, {"X": X})[0].shape == (3, 2)


def test_missing_or_short_data_is_named(path):
    with pytest.raises(ow.ModelError, match="must be loaded by its path"):
        ow.InferenceSession(path.read_bytes())
    (path.parent / "m.data").write_bytes(np.int64(3).tobytes())
    with pytest.raises(ow.ModelError, match=r"'m\.data' is truncated"):
        ow.InferenceSession(path)
    (path.parent / "m.data").unlink()
    with pytest.raises(ow.ModelError, match=r"m\.data.*No such file"):
        ow.InferenceSession(path)
