"""Published models, downloaded from Hugging Face on first use.

all-MiniLM-L6-v2 is by Sentence Transformers, in Xenova's ONNX files; distilgpt2 is by Hugging Face. Both are under the
Apache 2.0 licence.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from onnxweld.bench._suites.hugging_face import published_file

Feeds = dict[str, NDArray[Any]]

MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_IN_TORCH = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "distilbert/distilgpt2"
GPT2_LAYERS, GPT2_HEADS, GPT2_HEAD_SIZE, GPT2_VOCABULARY = 6, 12, 64, 50_257
CACHE_NAMES = [f"{kind}_{layer}" for layer in range(GPT2_LAYERS) for kind in ("key", "value")]


def minilm(*, quantised: bool) -> Path:
    """Fetch the published ONNX file."""
    return published_file(MINILM, "onnx/model_quantized.onnx" if quantised else "onnx/model.onnx")


def minilm_feeds(sentences: list[str]) -> Feeds:
    """Tokenise and pad a batch."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    return dict(tokenizer(sentences, padding=True, return_token_type_ids=True, return_tensors="np"))


class WithFlatCache(torch.nn.Module):
    """A step of distilgpt2, whose cache is a list of tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(GPT2, attn_implementation="eager")

    def forward(self, tokens: Any, mask: Any, past: list[Any]) -> tuple[Any, ...]:
        """Give the logits, and then the longer cache."""
        cache = transformers.DynamicCache()
        for layer in range(GPT2_LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(tokens, attention_mask=mask, past_key_values=cache, use_cache=True)
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def distilgpt2(folder: Path = Path(__file__).parents[1] / "build/models") -> Path:
    """Export the model, with a key-value cache as inputs and outputs, unless `folder` has it already."""
    path = folder / "distilgpt2.onnx"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    past = [torch.zeros(1, GPT2_HEADS, 5, GPT2_HEAD_SIZE) for _ in CACHE_NAMES]
    example = (torch.ones(1, 3, dtype=torch.int64), torch.ones(1, 8, dtype=torch.int64), past)
    free = torch.export.Dim.DYNAMIC
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            WithFlatCache().eval(),
            example,
            path,
            input_names=["tokens", "mask", *(f"past_{name}" for name in CACHE_NAMES)],
            output_names=["logits", *(f"present_{name}" for name in CACHE_NAMES)],
            dynamic_shapes=({1: free}, {1: free}, [{2: free}] * len(CACHE_NAMES)),
            verbose=False,
        )
    return path


def gpt2_tokens(prompt: str) -> NDArray[Any]:
    """Tokenise one text."""
    return np.asarray(transformers.AutoTokenizer.from_pretrained(GPT2)(prompt, return_tensors="np")["input_ids"])


def empty_cache() -> list[NDArray[Any]]:
    """Give the keys and values of no tokens."""
    return [np.zeros((1, GPT2_HEADS, 0, GPT2_HEAD_SIZE), np.float32)] * len(CACHE_NAMES)


def step_feeds(tokens: NDArray[Any], past: list[NDArray[Any]]) -> Feeds:
    """Give the inputs of one step."""
    feeds = {"tokens": tokens, "mask": np.ones((1, past[0].shape[2] + tokens.shape[1]), np.int64)}
    return feeds | {f"past_{name}": array for name, array in zip(CACHE_NAMES, past, strict=True)}


def decode(run: Callable[[Feeds], list[Any]], tokens: NDArray[Any], count: int) -> Iterator[tuple[Feeds, list[Any]]]:
    """Decode greedily, and give each step's inputs and outputs."""
    past = empty_cache()
    for _ in range(count):
        feeds = step_feeds(tokens, past)
        outputs = run(feeds)
        yield feeds, outputs
        tokens, past = outputs[0][:, -1:].argmax(-1), outputs[1:]
