"""Whole models, scripted in Lua."""

import copy
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from contestants import Contestant, Floor, Function, Program, Tenon, resident_bytes
from harness import Row, race
from safetensors.torch import load_file

PROMPT_TOKENS, DECODED_TOKENS = 128, 64
LEAST_CORRELATION, MOST_ROUNDING_ERROR = 0.99, 0.25


def resnet(build: Path) -> Iterator[Row]:
    import timm
    from torch.fx.experimental.optimization import fuse

    folder = build / "resnet18"
    model = timm.create_model("resnet18").eval()
    model.load_state_dict(load_file(folder / "model.safetensors"))
    x = torch.randn(1, 3, 224, 224)
    last = x.contiguous(memory_format=torch.channels_last)
    folded = fuse(model).to(memory_format=torch.channels_last)
    contestants = {
        "PyTorch, folded": Function(fuse(model), x),
        "PyTorch, channels last": Function(folded, last),
        "torch.compile, frozen": Function(torch.compile(folded, dynamic=False, options={"freezing": True}), last),
        "Tenon": Tenon(build, {"x": x}, "f(x)", f"local f = dofile('examples/resnet/model.lua').load({str(folder)!r})"),
    }
    yield race("ResNet-18, batch 1", contestants, 1e-3, seconds_per_turn=0.1).headline(1.3)


GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def write_gguf(folder: Path, path: Path) -> None:
    """Every matrix is Q4_0, which is faster than the usual mix with 8-bit embeddings."""
    import gguf

    config, kind = json.loads((folder / "config.json").read_text()), gguf.GGMLQuantizationType.Q4_0
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    for name, weight in load_file(folder / "model.safetensors").items():
        for theirs, ours in GGUF_NAMES.items():
            name = name.replace(theirs, ours)
        if count := heads.get(name.split(".")[-2]):
            weight = weight.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)  # it rotates neighbours too
        if weight.ndim == 1:
            writer.add_tensor(name, weight.float().numpy())
        else:
            writer.add_tensor(name, gguf.quantize(weight.float().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp(Program):
    def __init__(self, program: Path, model: Path, attention: str, work: str, ids: list[int]) -> None:
        super().__init__([program, model, torch.get_num_threads(), attention, work, DECODED_TOKENS, *ids], pause=0.02)

    def results(self) -> list[torch.Tensor]:
        with tempfile.NamedTemporaryFile() as file:
            self.ask("save", file.name)
            return [torch.from_numpy(np.fromfile(file.name, np.float32))]

    def peak_bytes(self) -> int:
        return resident_bytes(self.process.pid, "VmHWM")


class LuaLlama(Tenon):
    def __init__(self, build: Path, activations: str, work: str, ids: list[int]) -> None:
        arguments = f"{str(build / 'smollm2')!r}, {activations!r}, ids:totable(), {DECODED_TOKENS}"
        setup = f"local work = dofile('bench/llama.lua')({arguments}).{work}"
        super().__init__(build, {"ids": torch.tensor(ids)}, "work()", setup)
        if work == "decode":
            self.time(DECODED_TOKENS - 1)  # round to the first token again, which is the one that is checked

    def peak_bytes(self) -> int:
        return max(self.setup_peak_bytes, resident_bytes(self.process.pid, "VmHWM"))


def check_logits(name: str, contestant: Contestant, wanted: torch.Tensor) -> None:
    correlation = torch.corrcoef(torch.stack([contestant.results()[0], wanted]))[0, 1]
    if not correlation >= LEAST_CORRELATION:
        raise AssertionError(f"{name}: its logits correlate with those of transformers by only {correlation:.3f}")


def round_as_tenon(model: Any, matrices: list[torch.Tensor]) -> None:
    """Tenon stacks the projections of one input, and puts the pairs that it rotates side by side."""
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())  # the embeddings are not rounded
    stacks, rotated = [], []
    for layer in model.model.layers:
        attention, mlp = layer.self_attn, layer.mlp
        rotated += [attention.q_proj, attention.k_proj]
        stacks += [[*rotated[-2:], attention.v_proj], [attention.o_proj], [mlp.gate_proj, mlp.up_proj], [mlp.down_proj]]
    for stack, matrix in zip([*stacks, [model.lm_head]], matrices, strict=True):
        for part, rows in zip(stack, matrix.split([part.out_features for part in stack]), strict=True):
            if part in rotated:
                rows = rows.unflatten(0, (-1, model.config.head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)
            if not (rows - part.weight).norm() <= MOST_ROUNDING_ERROR * part.weight.norm():
                raise AssertionError("Tenon's weights are not those of the model, rounded")
            part.weight.copy_(rows)


def round_to_q4_0(model: torch.nn.Module) -> None:
    import gguf

    kind = gguf.GGMLQuantizationType.Q4_0
    for weight in model.parameters():
        if weight.ndim == 2:
            weight.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind)))


def llama_cpp(build: Path, work: str, ids: list[int]) -> dict[str, Contestant]:
    """With and without flash attention, if it has been built."""
    program, model = build / "bench/llama-cpp", build / "bench/smollm2-q4_0.gguf"
    if not program.exists():
        return {}
    if not model.exists():
        write_gguf(build / "smollm2", model.with_suffix(".part"))
        model.with_suffix(".part").rename(model)
    return {f"llama.cpp, {kind}": LlamaCpp(program, model, kind, work, ids) for kind in ("plain", "flash")}


def llama(build: Path) -> Iterator[Row]:
    """The two round their weights differently, so each is checked against transformers on its own weights."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = build / "smollm2"
    ids = AutoTokenizer.from_pretrained(folder)(Path("LICENSE").read_text())["input_ids"][:PROMPT_TOKENS]
    reference = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    text, own_logits = torch.tensor([ids + ids[:1]]), {}
    for activations in ("int8", "float32"):
        rounded = copy.deepcopy(reference)
        round_as_tenon(rounded, LuaLlama(build, activations, "matrices", ids).results())
        own_logits[activations] = rounded(text).logits[0]
    round_to_q4_0(reference)
    peer_logits = reference(text).logits[0]

    titles = {"decode": "Llama 135M in int4: a token", "prompt": f"Llama 135M in int4: {PROMPT_TOKENS} at once"}
    for work, position in {"decode": -1, "prompt": -2}.items():
        peers = llama_cpp(build, work, ids)
        if not peers and work == "prompt":
            continue
        own = {activations: LuaLlama(build, activations, work, ids) for activations in own_logits}
        for name, peer in peers.items():
            check_logits(name, peer, peer_logits[position])
        for name, contestant in own.items():
            check_logits(f"Tenon, {name}", contestant, own_logits[name][position])
        floor = Floor(build, "bandwidth", weight_bytes(reference), 0) if work == "decode" else None
        result = race(titles[work], {**peers, **own}, None, floor, seconds_per_turn=0.2)
        if floor:
            yield result.headline(0.8, f"{titles[work]}, beside a bare read", "int8", [floor.limit])
        if peers:
            yield result.headline(1.0 if work == "decode" else None, titles[work], "int8", list(peers))
            yield result.row(f"{titles[work]}, exact activations", own="float32", peers=list(peers))


def weight_bytes(model: torch.nn.Module) -> int:
    """Four bits a weight, and a 16-bit scale and zero for each 32."""
    return sum(weight.numel() for weight in model.parameters() if weight.ndim == 2) * 5 // 8
