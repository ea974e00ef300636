"""examples/llama against `transformers`, on small random models and on the one that `make llama-model` downloads."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file
from tokenizers import pre_tokenizers

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("TENON_BUILD", "build")
SMOLLM = BUILD / "smollm2"
SMOLLM_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
needs_smollm = pytest.mark.skipif(
    not all((SMOLLM / name).exists() for name in SMOLLM_FILES), reason="`make llama-model` has not downloaded it"
)

LLAMA3_REGEX = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
WORDS = "Hello world I'm WE'LL 's ' 're don’t 1234567 3.14 x² ½ ٣٤ Ⅷ a_b ... <|im_end|> [x]"
SCRIPTS = "naïve e\u0301 Привет 日本語 。 한국어 हिन्दी ไทย 𝒳 🙂 👩\u200d👩\u200d👧 🇫🇷"
PIECES = [*WORDS.split(), *SCRIPTS.split(), *"   \t\n\v\xa0\x85\u2028\u3000\u200b\0\x1c", "   ", "\r\n", "\n\n"]


def run_lua(code, given):
    """Runs Lua with `given` as a local, and gives what it returns, by way of JSON."""
    script = f"""package.path = "examples/?.lua;" .. package.path
        local json = require("dkjson")
        local given = json.decode(io.read("a"))
        io.write(json.encode((function() {code} end)()))"""
    command = [BUILD / "tenon", "-e", script]
    done = subprocess.run(command, input=json.dumps(given), stdout=subprocess.PIPE, text=True, cwd=ROOT, check=True)
    return json.loads(done.stdout)


def varied_texts():
    rng = random.Random(0)
    texts = ["".join(rng.choices(PIECES, k=rng.randrange(12))) for _ in range(1000)]
    codes = [*range(0xD800), *range(0xE000, 0x20000)]
    return (
        texts + ["".join(map(chr, rng.choices(codes, k=20))) for _ in range(200)] + [(ROOT / "README.md").read_text()]
    )


def check_tokenizer(path):
    reference, texts = tokenizers.Tokenizer.from_file(str(path)), varied_texts()
    reference.encode_special_tokens = True
    code = """local tokenizer, all = require("llama.tokenizer").load(given.path), {}
        for i, text in ipairs(given.texts) do all[i] = tokenizer:encode_document(text) end
        return all"""
    for text, ids in zip(texts, run_lua(code, {"path": str(path), "texts": texts}), strict=True):
        assert ids == reference.encode(text).ids, repr(text)


def check_model(folder, prompt, scratch):
    """64 greedy tokens are the same, and the logits before each are within 1e-3."""
    code = """local model = require("llama.model").load(given.folder)
        local cache, all = model:new_cache(), {}
        for i = 1, 64 do all[i] = model:forward(cache, i == 1 and given.prompt or { all[i - 1]:argmax():item() }) end
        tn.save(given.output, { logits = tn.stack(all) })
        return true"""
    output = scratch / "logits.safetensors"
    run_lua(code, {"folder": str(folder), "prompt": prompt, "output": str(output)})
    logits = load_file(output)["logits"]
    chosen = logits.argmax(1).tolist()
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        wanted = reference(torch.tensor([prompt + chosen[:-1]])).logits[0, -64:]
    print(f"largest difference of a logit: {(logits - wanted).abs().max():.1e}")
    assert chosen == wanted.argmax(1).tolist()
    torch.testing.assert_close(logits, wanted, rtol=0, atol=1e-3)


def check_chat(folder, reference, questions):
    """Gives the prompt for the last question, when each before it has been answered with "ok"."""
    code = """local tokenizer = require("llama.tokenizer").load(given.folder .. "/tokenizer.json")
        local generator = { tokenizer = tokenizer, stop_ids = {}, model = { config = { context = 8192 } } }
        function generator:continue(prompt) self.prompt = prompt return tokenizer:encode("ok") end
        local chat = require("llama.chat").new(generator, require("llama.template").read(given.folder, tokenizer))
        for _, question in ipairs(given.questions) do chat:reply(question, 1) end
        return generator.prompt"""
    prompt = run_lua(code, {"folder": str(folder), "questions": questions})
    turns = [[{"role": "user", "content": text}, {"role": "assistant", "content": "ok"}] for text in questions]
    messages = [message for turn in turns for message in turn][:-1]
    assert prompt == reference.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    return prompt


@pytest.mark.parametrize(
    ("settings", "edits"),
    [
        ({"num_key_value_heads": 2, "tie_word_embeddings": True}, {}),
        ({"num_key_value_heads": 1, "head_dim": 32, "rope_parameters": LLAMA3_ROPE}, {}),
        ({}, {"tie_word_embeddings": True, "rope_scaling": LLAMA3_ROPE, "original_max_position_embeddings": 16}),
    ],
    ids=["tied", "llama3", "contradictory"],
)
def test_a_random_model_matches(settings, edits, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=300, initializer_range=0.2, **sizes, **settings)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path, max_shard_size="100KB")
    saved = tmp_path / "config.json"
    saved.write_text(json.dumps(json.loads(saved.read_text()) | edits))
    check_model(tmp_path, torch.randint(300, (480,)).tolist(), tmp_path)


@pytest.mark.parametrize("kind", ["gpt2", "digits", "numbers", "llama3"])
def test_a_trained_tokenizer_matches(kind, tmp_path):
    first = {
        "gpt2": [],
        "digits": [pre_tokenizers.Digits(individual_digits=True)],
        "numbers": [pre_tokenizers.Digits(individual_digits=False)],
        "llama3": [pre_tokenizers.Split(tokenizers.Regex(LLAMA3_REGEX), "isolated")],
    }[kind]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=kind == "llama3"))
    # It learns from unsplit text, so that a word which ends in the wrong place gets other tokens.
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=3000, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.train_from_iterator(varied_texts(), trainer)
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind != "llama3")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*first, last])
    tokenizer.add_special_tokens(["<|im_end|>"])
    tokenizer.add_tokens(["[x]", "]...", "  ", "   ", tokenizers.AddedToken("..H", normalized=False)])
    if kind == "llama3":
        start = [("<|im_end|>", tokenizer.token_to_id("<|im_end|>"))]
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            "<|im_end|> <|im_end|> $A", special_tokens=start
        )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    check_tokenizer(tmp_path / "tokenizer.json")


CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{{ '<|im_start|>assistant\\n' }}"
)
HEADERS = (
    "{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}<|eot_id|>"
    "{% endfor %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}"
)
TEMPLATES = {
    "no first token": CHATML,
    "a first token by name": "{{ bos_token }}" + HEADERS,
    "a first token spelled out": "<s>" + CHATML,
    "quotes in the system message": """{{ '<|im_start|>system\\nIt\\'s "me"<|im_end|>\\n' }}""" + CHATML,
    "a system message under a header": "<|start_header_id|>system<|end_header_id|>\n\nIt's me<|eot_id|>" + HEADERS,
    "a system message only if given": "{% if x %}{{ '<|im_start|>system\\n' + x + '<|im_end|>' }}{% endif %}" + CHATML,
}


@pytest.mark.parametrize("kind", TEMPLATES)
def test_a_chat_template_matches(kind, tmp_path):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    marks = ["im_start", "im_end", "start_header_id", "end_header_id", "eot_id"]
    tokenizer.add_special_tokens(["<s>", *(f"<|{mark}|>" for mark in marks)])
    # What starts a document has no say in what starts a chat.
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 256)])
    reference = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", chat_template=TEMPLATES[kind]
    )
    reference.save_pretrained(tmp_path)
    check_chat(tmp_path, reference, [" é one\u3000\r", " ", "two"])


@needs_smollm
def test_smollm_tokenizer_matches():
    check_tokenizer(SMOLLM / "tokenizer.json")


@needs_smollm
def test_smollm_chat_matches(tmp_path):
    question = "Explain how a mortise and tenon joint is made."
    prompt = check_chat(SMOLLM, transformers.AutoTokenizer.from_pretrained(SMOLLM), [question])
    check_model(SMOLLM, prompt, tmp_path)
