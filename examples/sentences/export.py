"""Exports all-MiniLM-L6-v2 into a folder, with what embed.lua needs in order to cut text into its tokens."""

import sys
import unicodedata
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
model, tokenizer = AutoModel.from_pretrained(NAME).eval(), AutoTokenizer.from_pretrained(NAME)

ids = tokenizer("A sentence of any length.", return_tensors="pt")["input_ids"]
program = torch.export.export(model, (ids,), dynamic_shapes=({1: torch.export.Dim("length", max=512)},))
torch.export.save(program, folder / "model.pt2")

vocabulary = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
(folder / "vocabulary.txt").write_text("".join(f"{token}\n" for token in vocabulary), encoding="utf-8")

# What the tokenizer makes of each character: it drops case and accents, and sets punctuation and ideographs apart.
rules = tokenizer.backend_tokenizer
with (folder / "characters.txt").open("w", encoding="utf-8") as file:
    for character in map(chr, range(sys.maxunicode + 1)):
        if unicodedata.category(character) not in ("Cn", "Cs") and ord(character) < 0xF0000:
            words = rules.pre_tokenizer.pre_tokenize_str(rules.normalizer.normalize_str(f"a{character}a"))
            if (replacement := " ".join(word for word, _ in words)[1:-1]) != character:
                print(ord(character), replacement, sep="\t", file=file)
