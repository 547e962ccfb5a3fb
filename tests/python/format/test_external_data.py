import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxweld as ow
from onnxweld import _core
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


def test_a_model_over_two_gigabytes_loads_runs_and_is_written_again(tmp_path):
    rows, width = 2**19 + 2**15, 1024
    model = parse("g (int64[N] I) => (float[N,1024] Y) { Y = Gather(T, I) }")
    table = model.graph.initializer.add(name="T", data_type=onnx.TensorProto.FLOAT, dims=[rows, width])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    onnx.save(model, tmp_path / "big.onnx")
    with (tmp_path / "table").open("wb") as sparse:
        sparse.seek(4 * (rows - 1) * width)
        sparse.write(normal(width).tobytes())

    loaded = _core.Model.load(tmp_path / "big.onnx")
    with pytest.raises(ow.InputError, match="can only be written to a path"):
        loaded.to_bytes()
    loaded.save(tmp_path / "again.onnx")
    del loaded
    for name in ("big.onnx", "again.onnx"):
        results = ow.InferenceSession(tmp_path / name).run(None, {"I": ints(0, rows - 1)})
        assert_same(results, [np.stack([np.zeros(width, np.float32), normal(width)])])
    (tmp_path / "again.onnx.data").unlink()
