"""Whole networks from both of torch's exporters have torch's gradients, at other sizes than they were exported at."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import onnxweld as ow
from support import assert_same, on_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore")


class Transformer(nn.Module):
    """Not nn.TransformerEncoderLayer, since the TorchScript exporter fixes the length of that one's sequences."""

    def __init__(self):
        super().__init__()
        self.project, self.mix = nn.Linear(8, 24), nn.Linear(8, 8)
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        self.first, self.second = nn.LayerNorm(8), nn.LayerNorm(8)

    def forward(self, x):
        q, k, v = self.project(x).reshape(x.shape[0], x.shape[1], 3, 2, 4).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = self.first(x + self.mix(mixed))
        return self.second(x + self.mlp(x))


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 9), nn.Tanh(), nn.Linear(9, 3), nn.LogSoftmax(-1))


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(8, 8, 3, 2, 1, groups=8), nn.BatchNorm2d(8), nn.SiLU(), nn.AvgPool2d(2, 1, 1)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)),
    )


def decoder():
    return nn.Sequential(
        *(nn.ConvTranspose2d(2, 8, 3, 2), nn.GroupNorm(2, 8), nn.PReLU(8), nn.PixelShuffle(2)),
        *(nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.InstanceNorm2d(2, affine=True)),
        nn.Upsample(size=(9, 40)),
    )


# The network, the shape that it is exported at, and one that it is run at.
NETWORKS = {
    "mlp": (lambda: mlp().eval(), (2, 8), (7, 8)),
    "cnn": (lambda: cnn().eval(), (2, 3, 13, 11), (5, 3, 10, 16)),
    "training cnn": (cnn, (2, 3, 13, 11), (5, 3, 10, 16)),
    "decoder": (lambda: decoder().eval(), (2, 2, 4, 5), (3, 2, 5, 3)),
    "transformer": (lambda: Transformer().eval(), (2, 5, 8), (3, 9, 8)),
    "encoder layer": (
        lambda: nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)).eval(),
        (2, 5, 8),
        (7, 5, 8),
    ),
}


def export(module, shape, open_axes, exporter, path):
    """Nothing is folded, so the weights keep their names."""
    if exporter == "dynamo":
        shapes = (dict.fromkeys(open_axes, torch.export.Dim.DYNAMIC),)
        options = {"dynamic_shapes": shapes, "optimize": False, "external_data": False, "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": {"X": {axis: f"d{axis}" for axis in open_axes}}}
        options |= {"do_constant_folding": False, "training": torch.onnx.TrainingMode.PRESERVE}
    example = (torch.randn(shape),)
    torch.onnx.export(copy.deepcopy(module), example, path, input_names=["X"], output_names=["Y"], **options)
    return path.read_bytes()


CASES = [(name, exporter) for name in NETWORKS for exporter in ("torchscript", "dynamo")]
CASES.remove(("training cnn", "dynamo"))  # That exporter writes BatchNormalization in inference mode regardless.


@pytest.mark.parametrize(("name", "exporter"), CASES)
def test_gradients_match_torch(name, exporter, tmp_path):
    torch.manual_seed(0)
    make, exported_shape, shape = NETWORKS[name]
    module = make()
    for values in module.state_dict().values():  # Exporters merge equal tensors, such as those of fresh norms.
        if values.is_floating_point():
            values += 0.1 * torch.rand_like(values)
    open_axes = [axis for axis, extent in enumerate(shape) if extent != exported_shape[axis]]
    model = export(module, exported_shape, open_axes, exporter, tmp_path / "model.onnx")

    x = torch.randn(shape, requires_grad=True)
    y = module(x)
    seed = torch.randn_like(y)
    leaves = {"X": x, **dict(module.named_parameters())}
    expected = [gradient.numpy() for gradient in torch.autograd.grad(y, list(leaves.values()), seed)]

    def check(gradients):
        assert_same(gradients, expected, rtol=1e-4, atol=1e-5 * max(abs(gradient).max() for gradient in expected))

    feeds = {"X": x.detach().numpy()}
    gradient_model = ow.grad(model, wrt=leaves)
    check(ow.InferenceSession(gradient_model).run(None, feeds | {"Y_grad": seed.numpy()})[1:])
    check(on_onnxruntime(gradient_model, feeds | {"Y_grad": seed.numpy()})[1:])
    for recompute in (False, True):
        halves = ow.ForwardBackward(model, wrt=leaves, recompute=recompute)
        check(list(halves.backward(halves.forward(feeds)[1], [seed.numpy()]).values()))
