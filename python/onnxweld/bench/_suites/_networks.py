"""The networks of the `nets` suite. They are apart from it so that its cases can be listed without torch."""

from __future__ import annotations

import torch
from torch import nn


class _Residual(nn.Module):
    def __init__(self, body: nn.Module, skip: nn.Module, after: nn.Module) -> None:
        super().__init__()
        self.body, self.skip, self.after = body, skip, after

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.after(self.body(x) + self.skip(x))


class _EncoderLayer(nn.Module):
    def __init__(self, width: int = 384, heads: int = 12) -> None:
        super().__init__()
        self.heads, self.depth = heads, width // heads
        self.q, self.k, self.v, self.o = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            f(x).reshape(x.shape[0], x.shape[1], self.heads, self.depth).transpose(1, 2)
            for f in (self.q, self.k, self.v)
        )
        mixed = torch.softmax(q @ k.transpose(2, 3) / self.depth**0.5, -1) @ v
        x = self.norm1(x + self.o(mixed.transpose(1, 2).reshape(x.shape)))
        return self.norm2(x + self.mlp(x))


def _conv(a: int, b: int, k: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(a, b, k, stride, k // 2, groups=groups, bias=False), nn.BatchNorm2d(b))


def _head(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]


def resnet18() -> nn.Module:
    """Make a ResNet of 18 layers."""
    layers, a = [_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for b in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = b // a
        body = nn.Sequential(_conv(a, b, 3, stride), nn.ReLU(), _conv(b, b, 3))
        layers.append(_Residual(body, _conv(a, b, 1, stride) if a != b else nn.Identity(), nn.ReLU()))
        a = b
    return nn.Sequential(*layers, *_head(512))


def mobilenet_v2() -> nn.Module:
    """Make a MobileNetV2 of width 1."""
    layers, a = [_conv(3, 32, 3, 2), nn.ReLU6()], 32
    for widen, b, count, first in (
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ):
        for stride in [first] + [1] * (count - 1):
            wide = a * widen
            expand = [_conv(a, wide, 1), nn.ReLU6()] if widen > 1 else []
            body = nn.Sequential(*expand, _conv(wide, wide, 3, stride, wide), nn.ReLU6(), _conv(wide, b, 1))
            layers.append(_Residual(body, nn.Identity(), nn.Identity()) if stride == 1 and a == b else body)
            a = b
    return nn.Sequential(*layers, _conv(320, 1280, 1), nn.ReLU6(), *_head(1280))


def encoder(vocabulary: int) -> nn.Module:
    """Make a transformer encoder of six layers, 384 wide."""
    return nn.Sequential(nn.Embedding(vocabulary, 384), *(_EncoderLayer() for _ in range(6)))
