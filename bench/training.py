"""A whole training step, with its optimiser, beside PyTorch, eager and compiled, and JAX."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from contestants import Contestant, Function, Tenon
from harness import Row, race
from safetensors.torch import save_file

Weights = dict[str, Any]

RATE, MOMENTUM = 1e-3, 0.9
VOCABULARY, WIDTH, HEADS, LAYERS, LENGTH, SEQUENCES = 256, 128, 4, 2, 64, 8
CHANNELS, SIDE, CLASSES, IMAGES = (3, 32, 64, 128), 32, 10, 32


def linear_weights(name: str, inputs: int, outputs: int) -> Weights:
    return {f"{name}.weight": torch.randn(outputs, inputs) / inputs**0.5, f"{name}.bias": torch.zeros(outputs)}


def norm_weights(name: str, size: int) -> Weights:
    return {f"{name}.weight": torch.ones(size), f"{name}.bias": torch.zeros(size)}


def transformer_weights() -> Weights:
    weights = {"tokens": torch.randn(VOCABULARY, WIDTH), "positions": torch.randn(LENGTH, WIDTH)}
    for block in (f"blocks.{i + 1}" for i in range(LAYERS)):
        weights |= norm_weights(f"{block}.norm1", WIDTH) | norm_weights(f"{block}.norm2", WIDTH)
        for name, inputs, outputs in (("qkv", 1, 3), ("out", 1, 1), ("up", 1, 4), ("down", 4, 1)):
            weights |= linear_weights(f"{block}.{name}", inputs * WIDTH, outputs * WIDTH)
    return weights | norm_weights("norm", WIDTH) | linear_weights("head", WIDTH, VOCABULARY)


def convolutional_weights() -> Weights:
    weights = linear_weights("head", CHANNELS[-1] * (SIDE >> len(CHANNELS) - 1) ** 2, CLASSES)
    for i in range(1, len(CHANNELS)):
        weights[f"blocks.{i}.kernel"] = torch.randn(CHANNELS[i], CHANNELS[i - 1], 3, 3) / (9 * CHANNELS[i - 1]) ** 0.5
        weights |= norm_weights(f"blocks.{i}.norm", CHANNELS[i])
    return weights


def pair(p: Weights, name: str) -> tuple[Any, Any]:
    return p[f"{name}.weight"], p[f"{name}.bias"]


def torch_transformer(p: Weights, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    def layer(x: torch.Tensor, norm: str, linear: str) -> torch.Tensor:
        return F.linear(F.layer_norm(x, (WIDTH,), *pair(p, norm)), *pair(p, linear))

    x = F.embedding(tokens, p["tokens"]) + p["positions"]
    for block in (f"blocks.{i + 1}" for i in range(LAYERS)):
        qkv = layer(x, f"{block}.norm1", f"{block}.qkv").view(SEQUENCES, LENGTH, 3, HEADS, -1)
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
        heads = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + F.linear(heads.transpose(1, 2).reshape(x.shape), *pair(p, f"{block}.out"))
        x = x + F.linear(F.gelu(layer(x, f"{block}.norm2", f"{block}.up")), *pair(p, f"{block}.down"))
    return F.cross_entropy(layer(x, "norm", "head").flatten(0, 1), targets.flatten())


def torch_convolutional(p: Weights, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    x = images.contiguous(memory_format=torch.channels_last)
    for i in range(1, len(CHANNELS)):
        x = F.conv2d(x, p[f"blocks.{i}.kernel"], padding=1)
        x = F.max_pool2d(F.batch_norm(x, None, None, *pair(p, f"blocks.{i}.norm"), training=True).relu(), 2)
    return F.cross_entropy(F.linear(x.flatten(1), *pair(p, "head")), labels)


def jax_linear(x: Any, weight: Any, bias: Any) -> Any:
    return x @ weight.T + bias


def jax_norm(x: Any, axes: tuple[int, ...], weight: Any, bias: Any) -> Any:
    return (x - x.mean(axes, keepdims=True)) * (x.var(axes, keepdims=True) + 1e-5) ** -0.5 * weight + bias


def jax_cross_entropy(scores: Any, classes: Any) -> Any:
    import jax

    return -jax.numpy.take_along_axis(jax.nn.log_softmax(scores), classes[..., None], -1).mean()


def jax_transformer(p: Weights, tokens: Any, targets: Any) -> Any:
    import jax

    def layer(x: Any, norm: str, linear: str) -> Any:
        return jax_linear(jax_norm(x, (-1,), *pair(p, norm)), *pair(p, linear))

    x = (p["tokens"][tokens] + p["positions"]).reshape(-1, WIDTH)
    for block in (f"blocks.{i + 1}" for i in range(LAYERS)):
        qkv = layer(x, f"{block}.norm1", f"{block}.qkv").reshape(SEQUENCES, LENGTH, 3, HEADS, -1)
        heads = jax.nn.dot_product_attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], is_causal=True)
        x = x + jax_linear(heads.reshape(x.shape), *pair(p, f"{block}.out"))
        hidden = jax.nn.gelu(layer(x, f"{block}.norm2", f"{block}.up"), approximate=False)
        x = x + jax_linear(hidden, *pair(p, f"{block}.down"))
    return jax_cross_entropy(layer(x, "norm", "head"), targets.reshape(-1))


def jax_convolutional(p: Weights, images: Any, labels: Any) -> Any:
    import jax

    x = images.transpose(0, 2, 3, 1)
    for i in range(1, len(CHANNELS)):
        layouts = ("NHWC", "OIHW", "NHWC")
        x = jax.lax.conv_general_dilated(x, p[f"blocks.{i}.kernel"], (1, 1), "SAME", dimension_numbers=layouts)
        x = jax.nn.relu(jax_norm(x, (0, 1, 2), *pair(p, f"blocks.{i}.norm")))
        x = jax.lax.reduce_window(x, -float("inf"), jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return jax_cross_entropy(jax_linear(x.transpose(0, 3, 1, 2).reshape(IMAGES, -1), *pair(p, "head")), labels)


def jax_adamw(weight: Any, gradient: Any, buffers: list[Any], step: Any) -> tuple[Any, list[Any]]:
    mean, square = 0.9 * buffers[0] + 0.1 * gradient, 0.999 * buffers[1] + 0.001 * gradient * gradient
    spread = (square / (1 - 0.999**step)) ** 0.5 + 1e-8
    return weight * (1 - RATE * 0.01) - RATE / (1 - 0.9**step) * mean / spread, [mean, square]


def jax_sgd(weight: Any, gradient: Any, buffers: list[Any], _: Any) -> tuple[Any, list[Any]]:
    velocity = MOMENTUM * buffers[0] + gradient
    return weight - RATE * velocity, [velocity]


@dataclass
class Model:
    name: str
    title: str
    weights: Weights
    x: torch.Tensor
    y: torch.Tensor
    torch_loss: Callable[..., torch.Tensor]
    torch_optimiser: Callable[[Any], torch.optim.Optimizer]
    jax_loss: Callable[..., Any]
    jax_update: Callable[..., tuple[Any, list[Any]]]
    buffer_count: int


def torch_step(model: Model, loss: Callable[..., torch.Tensor]) -> Function:
    weights = {name: weight.clone().requires_grad_() for name, weight in model.weights.items()}
    optimiser = model.torch_optimiser(weights.values())

    @torch.enable_grad()
    def step() -> torch.Tensor:
        optimiser.zero_grad()
        value = loss(weights, model.x, model.y)
        value.backward()
        optimiser.step()
        return value.detach()

    step()
    return Function(step)


def jax_step(model: Model) -> Function:
    import jax

    def advance(state: Any, x: Any, y: Any) -> Any:
        weights, buffers, count = state
        value, gradients = jax.value_and_grad(model.jax_loss)(weights, x, y)
        new = {name: model.jax_update(weights[name], gradients[name], buffers[name], count + 1) for name in weights}
        return value, ({name: new[name][0] for name in new}, {name: new[name][1] for name in new}, count + 1)

    weights = {name: jax.numpy.array(weight) for name, weight in model.weights.items()}
    buffers = {name: [weight * 0 for _ in range(model.buffer_count)] for name, weight in weights.items()}
    state, compiled = (weights, buffers, jax.numpy.zeros(())), jax.jit(advance, donate_argnums=0)
    x, y = jax.numpy.array(model.x.numpy()), jax.numpy.array(model.y.numpy())

    def step() -> Any:
        nonlocal state
        value, state = compiled(state, x, y)
        return value.block_until_ready()

    step()
    return Function(step)


def tenon_step(build: Path, model: Model) -> Tenon:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "weights.safetensors"
        save_file(model.weights, path)
        setup = f"local step = dofile('bench/training.lua')('{model.name}', [==[{path}]==])"
        return Tenon(build, {"x": model.x, "y": model.y}, "step(x, y)", setup)


def models() -> Iterator[Model]:
    yield Model(
        "transformer",
        "A small transformer's training step",
        transformer_weights(),
        torch.randint(VOCABULARY, (SEQUENCES, LENGTH)),
        torch.randint(VOCABULARY, (SEQUENCES, LENGTH)),
        torch_transformer,
        lambda weights: torch.optim.AdamW(weights, RATE, fused=True),
        jax_transformer,
        jax_adamw,
        2,
    )
    yield Model(
        "convolutional",
        "A small convolutional network's training step",
        convolutional_weights(),
        torch.randn(IMAGES, CHANNELS[0], SIDE, SIDE),
        torch.randint(CLASSES, (IMAGES,)),
        torch_convolutional,
        lambda weights: torch.optim.SGD(weights, RATE, MOMENTUM, fused=True),
        jax_convolutional,
        jax_sgd,
        1,
    )


def training(build: Path) -> Iterator[Row]:
    """Each contestant takes one step first, so the loss that is checked depends on its gradients and its update."""
    for model in models():
        contestants: dict[str, Contestant] = {
            "eager PyTorch": torch_step(model, model.torch_loss),
            "torch.compile": torch_step(model, torch.compile(model.torch_loss, dynamic=False)),
            "jax.jit": jax_step(model),
            "Tenon": tenon_step(build, model),
        }
        outcome = race(model.title, contestants, 1e-4, seconds_per_turn=0.1)
        yield outcome.headline(1.0)
        for peer in list(contestants)[:-1]:
            yield outcome.row(f"{model.title}, beside {peer}", peers=[peer])
