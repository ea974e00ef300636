"""Writes the small exported programs that the specs load, into a folder.

Beside each network goes a safetensors file with arguments for it, by name, and PyTorch's `result` for them.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor, nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim
from torch.utils._pytree import _register_namedtuple


class Sample(NamedTuple):
    module: nn.Module
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] | None = None
    dynamic: Any = None
    checked_on: dict[str, Tensor] | None = None
    is_decomposed: bool = False


class Function(nn.Module):
    """Makes a module of a function. A keyword is one of its layers, or a buffer."""

    def __init__(self, forward: Callable[..., Any], **parts: Any) -> None:
        super().__init__()
        self.forward = forward.__get__(self)
        for name, part in parts.items():
            setattr(self, name, nn.Buffer(part) if type(part) is Tensor else part)


def with_noise(module: nn.Module) -> nn.Module:
    """A fresh layer's zeros and ones would hide a bias or a scale that was left out."""
    for tensor in module.state_dict().values():
        if tensor.is_floating_point() and tensor.min() == tensor.max():
            tensor += 0.3 * torch.rand_like(tensor)
    return module


def perceptron() -> Sample:
    layers = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 2))
    return Sample(layers, (torch.randn(4, 3),), None, ({0: Dim("batch")},), {"input": torch.randn(6, 3)})


def resnet() -> Sample:
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2], num_labels=10)

    def forward(self: Any, image: Tensor) -> Any:
        return self.net(image).logits

    module = with_noise(Function(forward, net=transformers.ResNetForImageClassification(config)))
    return Sample(module, (torch.randn(1, 3, 32, 32),), checked_on={"image": torch.randn(1, 3, 32, 32)})


def encoder() -> Sample:
    """It has the layers of a MiniLM, and takes up to 32 tokens."""
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.BertConfig(vocab_size=50, max_position_embeddings=32, initializer_range=0.3, **sizes)

    def forward(self: Any, input_ids: Tensor, attention_mask: Tensor) -> Any:
        return self.bert(input_ids, attention_mask=attention_mask).last_hidden_state

    module = with_noise(Function(forward, bert=transformers.BertModel(config, add_pooling_layer=False)))
    dims = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    example, mask = torch.randint(50, (2, 7)), (torch.arange(11) < torch.tensor([[11], [4], [9]])).long()
    checked_on = {"input_ids": torch.randint(50, (3, 11)), "attention_mask": mask}
    return Sample(module, (example,), {"attention_mask": torch.ones_like(example)}, (dims, dims), checked_on)


def recurrent() -> Sample:
    def forward(self: Any, frames: Tensor) -> Any:
        return self.gru(self.lstm(frames)[0])[0]

    lstm = nn.LSTM(3, 5, num_layers=2, bidirectional=True, batch_first=True, proj_size=2)
    module = Function(forward, lstm=lstm, gru=nn.GRU(4, 3, batch_first=True))
    return Sample(module, (torch.randn(2, 6, 3),), checked_on={"frames": torch.randn(2, 6, 3)})


def decomposed() -> Sample:
    def forward(self: Any, image: Tensor) -> Any:
        return self.head(self.stem(image).flatten(2).mT).mean(1).log_softmax(-1)

    stem = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2))
    module = with_noise(Function(forward, stem=stem, head=nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 3))))
    return Sample(module, (torch.randn(2, 2, 4, 6),), None, None, {"image": torch.randn(2, 2, 4, 6)}, True)


class Span(NamedTuple):
    low: Tensor
    high: Tensor


def containers() -> Sample:
    def forward(_: Any, pair: Any, batch: Any, bias: Any, repeats: int, *, span: Span, count: int) -> Any:
        total = (pair[0] - pair[1] + batch["image"]).clamp(span.low, span.high).repeat(repeats)[:count]
        return total, bias, {"parts": [pair[1] * batch["extra"]["gain"], None], "span": span}, count * 2, 0.5

    _register_namedtuple(Span, serialized_type_name="samples.Span")
    batch = {"image": torch.randn(3), "extra": {"gain": torch.randn(3)}}
    keywords = {"span": Span(torch.zeros(3), torch.ones(3)), "count": 4}
    dynamic = ([None, None], {"image": None, "extra": {"gain": None}}, None, None, Span(None, None), Dim.DYNAMIC)  # type: ignore[arg-type]
    return Sample(Function(forward), ([torch.randn(3), torch.randn(3)], batch, None, 2), keywords, dynamic)


def constrained() -> Sample:
    def forward(_: Any, pairs: Tensor, gains: Tensor, frames: Tensor) -> Any:
        summed = frames.cumsum(1) if frames.shape[1] % 3 == 0 else -frames
        return pairs.view(-1, 2) * gains[1:, None], summed / (frames.shape[1] // 2) ** 2

    half = Dim("half", min=3, max=8)
    arguments = (torch.randn(8), torch.randn(5), torch.randn(2, 6))
    return Sample(Function(forward), arguments, dynamic=({0: 2 * half}, {0: half + 1}, {1: Dim.AUTO}))


def stateful() -> Sample:
    def forward(self: Any, x: Tensor) -> Any:
        literal = torch.tensor([1.0, 2.0, 3.0])
        literal += x
        self.levels[0].mul_(0.5).add_(x)
        x[1:].neg_()
        return literal * self.gain, self.levels.sum(0)

    return Sample(Function(forward, levels=torch.ones(2, 3), gain=torch.tensor(2.0)), (torch.randn(3),))


def stateful_decomposed() -> Sample:
    return stateful()._replace(is_decomposed=True)


def layouts() -> Sample:
    """Its weights share storage, and its views hold only for the strides that it was exported with."""

    def forward(self: Any, x: Tensor) -> Any:
        doubled = x * 2
        doubled.view(-1)[:2].zero_()
        return doubled + self.column, self.turned.t().view(-1), x.as_strided((2,), (4,)), self.nothing

    table = torch.arange(12.0).view(3, 4)
    parts = {"table": table, "column": table[:, 2], "turned": torch.arange(6).view(2, 3).T, "nothing": torch.ones(0, 2)}
    return Sample(Function(forward, **parts), (torch.randn(2, 3),))


def control() -> Sample:
    def forward(self: Any, x: Tensor) -> Any:
        chosen = torch.cond(x.sum() > 0, lambda v: v * self.gain, torch.cos, (x,))
        doubled = map_rows(lambda row, gain: row * gain, x, self.gain)
        total, running = scan(lambda carry, row: (carry + row, carry * 1), torch.zeros(2), x)
        return chosen, doubled, total, running

    return Sample(Function(forward, gain=torch.tensor(2.0)), (torch.randn(3, 2),))


def halving() -> Sample:
    def forward(_: Any, x: Tensor) -> Any:
        return torch.while_loop(lambda n, v: v.max() > 1, lambda n, v: (n + 1, v / 2), (torch.tensor(0), x))

    return Sample(Function(forward), (torch.randn(2),))


def regions() -> Sample:
    def forward(self: Any, x: Tensor) -> Any:
        with torch.no_grad():
            scale = x.abs().max()
        with torch.autocast("cpu", dtype=torch.bfloat16):
            narrow = self.layer(x)
        return (x / scale).square().sum(), narrow, x.masked_fill(x < 0, -math.inf)

    return Sample(Function(forward, layer=nn.Linear(3, 2)), (torch.randn(1, 3),))


def value_dependent() -> Sample:
    def forward(_: Any, x: Tensor, limit: Tensor) -> Any:
        torch._assert_async(x.isfinite().all(), "the samples must be finite")
        count = limit.item()
        torch._check(count >= 1)
        return x[x > 0].repeat(count)  # type: ignore[arg-type]

    return Sample(Function(forward), (torch.randn(4), torch.tensor(2)))


def custom_ops() -> Sample:
    for name in ("soft_clip", "ripple"):
        torch.library.define(f"studio::{name}", "(Tensor x, float drive=2., *, bool invert=False) -> Tensor")
        torch.library.register_fake(f"studio::{name}", lambda x, *_, **__: torch.empty_like(x))

    def forward(_: Any, x: Tensor) -> Any:
        clipped = torch.ops.studio.soft_clip(x) + torch.ops.studio.soft_clip(x, 0.5, invert=True)
        return torch.cond(x.sum() > 0, torch.neg, lambda v: torch.ops.studio.ripple(v), (clipped,))

    return Sample(Function(forward), (torch.randn(2),))


SAMPLES = [
    *(perceptron, resnet, encoder, recurrent, decomposed, containers, constrained, stateful, stateful_decomposed),
    *(layouts, control, halving, regions, value_dependent, custom_ops),
]


def write(sample: Sample, path: Path) -> None:
    module = sample.module.eval()
    program = torch.export.export(module, sample.arguments, sample.keywords, dynamic_shapes=sample.dynamic)
    program = program.run_decompositions() if sample.is_decomposed else program
    # What is only for debugging would take most of the file, and would name the folders of whoever ran this.
    program.example_inputs = None
    for graph_module in program.graph_module.modules():
        for node in graph_module.graph.nodes:  # type: ignore[union-attr]
            node.meta = {key: node.meta[key] for key in ("val", "unbacked_bindings") if key in node.meta}
    torch.export.save(program, path)
    if sample.checked_on:
        result = module(**sample.checked_on).detach().contiguous()
        save_file({**sample.checked_on, "result": result}, path.with_suffix(".safetensors"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(exist_ok=True)
    for make in SAMPLES:
        torch.manual_seed(0)
        write(make(), folder / f"{make.__name__}.pt2")


if __name__ == "__main__":
    main()
