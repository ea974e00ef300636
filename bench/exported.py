"""Models that PyTorch has exported, beside ONNX Runtime, OpenVINO and PyTorch itself. All compute in float32.

The weights are random, so nothing is downloaded. The exports are kept in the build folder.
"""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from contestants import Contestant, Function, Tenon
from harness import Row, race, summary
from torch import Tensor, nn

TARGET, LEAST = 1.1, 0.9

Model = tuple[nn.Module, Tensor]


class Selected(nn.Module):
    """Gives only the first of a model's results, so that every runtime has the same work."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Any:
        return self.model(x)[0]


def image_model(name: str) -> Model:
    import timm

    model, image = timm.create_model(name), torch.randn(1, 3, 224, 224)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None  # so that the next call sets its statistics
            nn.init.uniform_(layer.weight, 0.2, 0.6)
    model.train()(torch.randn(2, *image.shape[1:]))
    return model, image


def text_model(kind: str, **sizes: Any) -> Model:
    from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

    config = AutoConfig.for_model(kind, use_cache=False, **sizes)
    model = (AutoModelForCausalLM if kind == "gpt2" else AutoModel).from_config(config)  # type: ignore[no-untyped-call]
    return Selected(model), torch.randint(config.vocab_size, (1, 128))


def recurrent_model() -> Model:
    lstm = nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
    return nn.Sequential(nn.Embedding(20000, 128), Selected(lstm), nn.Linear(512, 17)), torch.randint(20000, (1, 64))


MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12, "num_hidden_layers": 6}

MODELS: dict[str, Callable[[], Model]] = {
    "ResNet-50": lambda: image_model("resnet50"),
    "MobileNetV3": lambda: image_model("mobilenetv3_large_100"),
    "ViT-S": lambda: image_model("vit_small_patch16_224"),
    "MiniLM": lambda: text_model("bert", **MINILM),
    "DistilGPT-2": lambda: text_model("gpt2", n_layer=6),
    "LSTM": recurrent_model,
}


def export(module: nn.Module, x: Tensor, folder: Path) -> None:
    if (folder / "ready").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(torch.export.export(module, (x,)), folder / "model.pt2")
    with contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(module, (x,), folder / "model.onnx")
    (folder / "ready").touch()


def onnx_runtime(path: Path, x: Tensor) -> Contestant:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = torch.get_num_threads(), 1
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next contestant
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Function(session.run, None, {session.get_inputs()[0].name: x.numpy()})


def open_vino(path: Path, x: Tensor) -> Contestant:
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",  # by default it takes bfloat16 where the processor has that
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return Function(lambda array: request.infer([array], share_inputs=True, share_outputs=True)[0], x.numpy())


def exported(build: Path) -> Iterator[Row]:
    rows = []
    for name, make in MODELS.items():
        torch.manual_seed(0)
        module, x = make()
        folder = build / "bench" / f"{name}-{torch.__version__}"
        export(module.eval(), x, folder)
        contestants = {
            "PyTorch": Function(torch.inference_mode()(module), x),
            "ONNX Runtime": onnx_runtime(folder / "model.onnx", x),
            "OpenVINO": open_vino(folder / "model.onnx", x),
            "Tenon": Tenon(build, {"x": x}, "program(x)", f"local program = tn.load({str(folder / 'model.pt2')!r})"),
        }
        rows.append(race(f"Exported {name}", contestants, 1e-4, seconds_per_turn=0.05).row(target=LEAST))
        yield rows[-1]
    yield summary("Exported models", "the best of three", rows, TARGET)
