"""NumPy, safetensors and Pillow read what Tenon writes, and Tenon reads what they write."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load_file, save_file

PROGRAM = Path(os.environ.get("TENON_BUILD", "build")).resolve() / "tenon"
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert(source, target, options="nil", load_options="nil"):
    script = f"tn.save('{target}', (tn.load('{source}', {load_options})), {options})"
    subprocess.run([PROGRAM, "-e", script], check=True)
    return target


def noise(shape, dtype="u1"):
    return (np.random.default_rng(0).random(shape) * 120).astype(dtype)


def assert_same(got, wanted):
    assert sorted(got) == sorted(wanted)
    for name in wanted:
        np.testing.assert_array_equal(got[name], wanted[name], strict=True)


ARRAYS = {f"é/{dtype}": noise((30, 5), dtype) for dtype in DTYPES} | {"empty": noise((0, 2)), "0-d": np.array(1.5)}


@pytest.mark.parametrize("dtype", [*DTYPES, "c16", ">f8", ">c8"])
@pytest.mark.parametrize("order", "CF")
def test_npy(dtype, order):
    array = np.asarray(noise((3, 4, 5), dtype), order=order)
    np.save("a.npy", array)
    native = array.astype(array.dtype.newbyteorder("="))
    np.testing.assert_array_equal(np.load(convert("a.npy", "b.npy")), native, strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("options", ["nil", "{compress = true}"])
def test_npz(save, options):
    save("a.npz", **ARRAYS)
    assert_same(np.load(convert("a.npz", "b.npz", options, "{mmap = true}")), ARRAYS)


def test_npz_with_more_members_than_16_bits_count():
    script = """t = {} for i = 1, 66000 do t["x" .. i] = tn.tensor(i) end
        tn.save("a.npz", t)
        for name, x in pairs((tn.load("a.npz"))) do assert(x:item() == t[name]:item()) t[name] = nil end
        assert(next(t) == nil)"""
    subprocess.run([PROGRAM, "-e", script], check=True)
    archive = np.load("a.npz")
    assert (len(archive), archive["x66000"]) == (66000, 66000)


def test_safetensors_and_shards():
    save_file(ARRAYS, "a.safetensors")
    index = convert("a.safetensors", "b.safetensors.index.json", "{shard_bytes = 2000}")
    places = json.loads(Path(index).read_text())["weight_map"]
    assert len(set(places.values())) > 1
    assert_same({name: load_file(shard)[name] for name, shard in places.items()}, ARRAYS)
    assert_same(load_file(convert(index, "c.safetensors")), ARRAYS)


@pytest.mark.parametrize(("mode", "plain"), [("1", "L"), ("P", "RGB"), *((m, m) for m in ("L", "LA", "RGB", "RGBA"))])
def test_png(mode, plain):
    image = Image.fromarray(noise((20, 30, 4 if "A" in mode else 3))).convert(mode)
    image.save("a.png")
    np.testing.assert_array_equal(Image.open(convert("a.png", "b.png")), image.convert(plain))


def test_png_of_16_bits():
    pixels = noise((20, 30), "u2") * 500
    Image.fromarray(pixels).save("a.png")
    np.testing.assert_array_equal(np.load(convert("a.png", "a.npy"))[..., 0], pixels, strict=True)
    np.testing.assert_array_equal(Image.open(convert("a.npy", "b.png")), pixels)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_reading_jpeg(mode, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    image = Image.frombytes("CMYK", (30, 20), noise((20, 30, 4)).tobytes()).convert(mode)
    image.save("a.jpg", exif=exif, progressive=orientation % 2)
    wanted = ImageOps.exif_transpose(Image.open("a.jpg")).convert("L" if mode == "L" else "RGB")
    np.testing.assert_allclose(np.load(convert("a.jpg", "a.npy")).squeeze().astype(int), wanted, atol=1)


def test_writing_jpeg():
    pixels = noise((20, 30, 3))
    np.save("a.npy", pixels)
    Image.fromarray(pixels).save("a.jpg", quality=80)
    np.testing.assert_array_equal(Image.open(convert("a.npy", "b.jpg", "{quality = 80}")), Image.open("a.jpg"))


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_csv(separator):
    matrix = noise((50, 4), "f8") ** np.array([1, -9, 40, 0])
    np.savetxt("a.csv", matrix, delimiter=separator, header="a comment")
    np.testing.assert_array_equal(np.loadtxt(convert("a.csv", "b.csv"), delimiter=","), matrix)
