"""Compares Tenon with PyTorch on three pretrained models, which it downloads and exports.

The sentence encoder runs through the C example, tokenizer included. The exit status is 1 if a result is too far off.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import skimage.data
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor

# For an embedding, whose length is 1, the largest difference. For the others, that over the largest value.
TOLERANCE = 1e-4

SENTENCES = [
    "A man is playing the guitar.",
    "Someone strums an instrument",
    "Naïve café-goers in Zürich don't pay $4.50 for 抹茶 (or 한국 tea) 🙂…",
    "",
    "Antidisestablishmentarianism\tand " + "x" * 120,
    "This one is far too long. " * 60,
]


def sentence_error(build: Path) -> float:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), transformers.AutoModel.from_pretrained(name)
    batch = tokenizer(SENTENCES, padding=True, truncation=True, max_length=256, return_tensors="pt")
    totals = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
    command = [str(build / "sentences"), "--vectors", "examples/sentences/embed.lua", str(build / "minilm"), *SENTENCES]
    lines = subprocess.check_output(command, text=True).splitlines()
    embeddings = torch.tensor([[float(word) for word in line.split()[1:]] for line in lines])
    return float((embeddings - torch.nn.functional.normalize(totals)).abs().max())


def model_error(build: Path, module: torch.nn.Module, x: Tensor, field: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(torch.export.export(module.eval(), (x,)), f"{folder}/model.pt2")
        save_file({"x": x.contiguous()}, f"{folder}/x.safetensors")
        script = f"tn.save('y.safetensors', {{ y = tn.load('model.pt2')(tn.load('x.safetensors').x).{field} }})"
        subprocess.run([build.resolve() / "tenon", "-e", script], cwd=folder, check=True)
        given, wanted = load_file(f"{folder}/y.safetensors")["y"], module(x)[field]
    assert given.shape == wanted.shape
    return float((given - wanted).abs().max() / wanted.abs().max())


def resnet_error(build: Path) -> float:
    name = "microsoft/resnet-50"
    image = transformers.AutoImageProcessor.from_pretrained(name)(skimage.data.chelsea(), return_tensors="pt")
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return model_error(build, model, image["pixel_values"], "logits")


def whisper_error(build: Path) -> float:
    name, rate = "openai/whisper-tiny", 16000
    seconds = torch.arange(10 * rate) / rate
    chirp = 0.3 * torch.sin(600 * seconds**2) + 0.01 * torch.randn_like(seconds)
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extract(chirp.numpy(), sampling_rate=rate, return_tensors="pt")["input_features"]
    return model_error(build, transformers.AutoModel.from_pretrained(name).encoder, features, "last_hidden_state")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    build = parser.parse_args().build
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    checks = {"all-MiniLM-L6-v2": sentence_error, "ResNet-50": resnet_error, "Whisper tiny's encoder": whisper_error}
    errors = {name: check(build) for name, check in checks.items()}
    for name, error in errors.items():
        print(f"{name}: {error:.1e}, {'within' if error <= TOLERANCE else 'NOT within'} {TOLERANCE:g}")
    return int(not all(error <= TOLERANCE for error in errors.values()))


if __name__ == "__main__":
    sys.exit(main())
