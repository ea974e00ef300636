"""Fills the folder that examples/resnet.lua reads.

download  fetches model.safetensors.
sample    writes classes.txt, the photograph sample.png, and sample.safetensors with PyTorch's input and logits for it.
"""

import argparse
from pathlib import Path

import skimage.data
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config

MODEL = "resnet18.a1_in1k"
CREDIT = "Chelsea the cat, by Stefan van der Walt (CC0), from scikit-image"


def download(folder: Path) -> None:
    hf_hub_download(f"timm/{MODEL}", "model.safetensors", local_dir=folder)


def write_sample(folder: Path) -> None:
    model = timm.create_model(MODEL).eval()
    model.load_state_dict(load_file(folder / "model.safetensors"))
    crop_and_normalise = create_transform(**resolve_model_data_config(model))
    photograph = Image.fromarray(skimage.data.chelsea())
    photograph.save(folder / "sample.png")
    image = crop_and_normalise(photograph).unsqueeze(0).contiguous()
    with torch.inference_mode():
        logits = model(image)

    classes = ImageNetInfo()
    names = (classes.index_to_description(index) for index in range(classes.num_classes()))
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in names))
    save_file({"image": image, "logits": logits}, folder / "sample.safetensors", metadata={"credit": CREDIT})


def main() -> None:
    steps = {"download": download, "sample": write_sample}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    steps[arguments.step](arguments.folder)


if __name__ == "__main__":
    main()
