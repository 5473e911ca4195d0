"""Token ids against `tokenizers`, `transformers` and llama.cpp."""

import argparse
import json
import random
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

from programs import LLAMA_SOURCE, REAL_MODEL, bitmill, bitmill_json, llama
from tiny_models import save_model

PROSE = Path(argparse.__file__).read_text()
FRAGMENTS = [
    *" \t\n\r\u00a0\u0085\u180e\u2028\u3000\x04\x7f",
    *["  ", "     ", "\n\n", "\r\n", " \n ", "the", " the", "The", "HTTPServer", "don't", "WE'LL"],
    *["7", "2024", "1234567", "½", "٣٤", "!", "...", "://", "_", "▁", "▁▁", "<", "|>", "<0x0A>"],
    *["é", "e\u0301", "a\u0323\u0307", "a\u0307\u0323", "\u212b", "\u1112\u1161\u11ab", "가\u11a7"],
    *["日本語", "русский", "हिन्दी", "ไทย", "🦙", "👩\u200d💻"],
]
ADDED = [
    AddedToken("<|end|>", special=True, normalized=False),
    AddedToken("<left>", lstrip=True, special=True, normalized=False),
    AddedToken("<right>", rstrip=True, special=True, normalized=False),
    AddedToken("<tool>", normalized=False),
    AddedToken("<tool>s", normalized=False),
    AddedToken("zork", single_word=True, normalized=False),
    AddedToken("cafe\u0301s", normalized=True),
    AddedToken("two words", normalized=True, lstrip=True),
]

LETTERS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CASED = rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = LETTERS + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN2 = LETTERS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
TEKKEN = CASED + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES


def split_by(pattern, behavior="isolated", invert=False):
    bytes_only = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(pattern), behavior, invert), bytes_only])


GPT2 = pre.ByteLevel(add_prefix_space=False)
MARK_SPACES = normalizers.Replace(" ", "▁")
# Normalizer, pre-tokenizer, ignore_merges.
BYTE_LEVEL = {
    "gpt-2": (None, GPT2, False),
    "smollm": (None, pre.Sequence([pre.Digits(individual_digits=True), GPT2]), False),
    "llama-3": (None, split_by(LLAMA3), True),
    "phi-4": (None, split_by(LLAMA3, "removed", invert=True), False),
    "qwen-2": (normalizers.NFC(), split_by(QWEN2), False),
    "tekken": (None, split_by(TEKKEN), True),
}
SENTENCE_PIECE = {
    "llama-2": (normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]), None, False),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False), False),
    "metaspace": (None, pre.Metaspace(prepend_scheme="always", split=True), False),
    "gemma": (MARK_SPACES, pre.Split(" ", "merged_with_previous"), False),
}
STYLES = BYTE_LEVEL | SENTENCE_PIECE


def our_ids(model, text):
    return bitmill_json("tokenize", model, text)["ids"]


def jumble(seed, count, extra=()):
    return "x" + "".join(random.Random(seed).choices([*FRAGMENTS, *extra], k=count))


def train(style):
    normalizer, pre_tokenizer, ignore_merges = STYLES[style]
    byte_level = style in BYTE_LEVEL
    fallback = {} if byte_level else {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges, **fallback))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    specials = ["<unk>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(
        vocab_size=1500,
        special_tokens=specials + ([] if byte_level else [f"<0x{b:02X}>" for b in range(256)]),
        initial_alphabet=pre.ByteLevel.alphabet() if byte_level else [],
        limit_alphabet=256 if byte_level else 110,
        show_progress=False,
    )
    tokenizer.train_from_iterator([*PROSE[:30000].splitlines(), jumble(0, 500)], trainer)
    # The byte tokens belong in the vocabulary alone.
    document = json.loads(tokenizer.to_str())
    document["added_tokens"] = document["added_tokens"][: len(specials)]
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.add_tokens(ADDED)
    if style not in ("gpt-2", "smollm", "qwen-2"):
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return tokenizer


@pytest.fixture(scope="module", params=STYLES)
def trained(request, tmp_path_factory):
    """A tokenizer, and a folder that has it as hf/, model.gguf and exported/."""
    tokenizer = train(request.param)
    root = tmp_path_factory.mktemp(request.param)
    save_model(root / "hf", tokenizer=tokenizer, hidden_size=32)
    bitmill("convert", root / "hf", "-o", root / "model.gguf", "--to", "F16")
    bitmill("convert", root / "model.gguf", "-o", root / "exported", "--to", "F16")
    return tokenizer, root


def hard_texts():
    extra = [token.content for token in ADDED] + ["<s>", "cafés"]
    return [jumble(1, 8000, extra) + PROSE[40000:60000], " lead", "<s> after", "<s>after"]


@pytest.mark.parametrize("source", ["hf", "model.gguf", "exported"])
def test_ids_are_those_of_tokenizers(trained, source):
    tokenizer, root = trained
    for text in hard_texts():
        assert our_ids(root / source, text) == tokenizer.encode(text).ids


def test_transformers_loads_the_export(trained):
    tokenizer, root = trained
    exported = AutoTokenizer.from_pretrained(root / "exported")
    assert (exported.eos_token, len(exported)) == ("</s>", tokenizer.get_vocab_size())
    for text in hard_texts():
        assert exported(text).input_ids == tokenizer.encode(text).ids
    text = "Plain  text,\n日本語 🦙"
    assert exported.decode(exported(text).input_ids, skip_special_tokens=True) == text


def test_llama_cpp_gives_the_source_ids(trained, tmp_path):
    tokenizer, root = trained
    # llama.cpp does not normalize.
    text = normalizers.NFC().normalize_str("x" + PROSE[40000:50000] + "日本語 🦙 café 1234567.")
    (tmp_path / "text").write_text(text)
    options = ["-f", tmp_path / "text", "--ids", "--no-escape", "--log-disable"]
    output = llama("tokenize", "-m", root / "model.gguf", *options).stdout
    assert json.loads(output) == tokenizer.encode(text).ids


@pytest.mark.parametrize("name", [REAL_MODEL, "openai-community/gpt2"])
def test_real_tokenizers(name):
    folder = Path(snapshot_download(name, allow_patterns=["tokenizer.json", "*config.json"]))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = jumble(2, 8000, ["<|endoftext|>", "<|im_end|>"]) + PROSE[:50000]
    assert our_ids(folder, text) == tokenizer.encode(text).ids


# A control token of each vocabulary, which keeps the cases apart in a single run.
SEPARATORS = {
    "command-r": "<EOS_TOKEN>",
    "deepseek-coder": "<｜end▁of▁sentence｜>",
    "falcon": "<|endoftext|>",
    "gemma-4": "<eos>",
    "gpt-2": "<|endoftext|>",
    "llama-bpe": "<|end_of_text|>",
    "llama-spm": "</s>",
    "mpt": "<|endoftext|>",
    "phi-3": "<|endoftext|>",
    "qwen2": "<|endoftext|>",
    "qwen35": "<|endoftext|>",
    "starcoder": "<|endoftext|>",
}


@pytest.mark.parametrize("name", SEPARATORS)
def test_vocabularies_that_llama_cpp_wrote(name):
    model = LLAMA_SOURCE / "models" / f"ggml-vocab-{name}.gguf"
    cases = Path(f"{model}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    answers = Path(f"{model}.out").read_text().splitlines()
    text = separator = SEPARATORS[name]
    expected = our_ids(model, separator)
    separator_id = expected[-1]
    for case, answer in zip(cases, answers, strict=False):
        # Qwen's tokenizer composes accents, as we do; llama.cpp leaves them apart.
        if name.startswith("qwen") and not unicodedata.is_normalized("NFC", case):
            continue
        text += case + separator
        expected += [*map(int, answer.split()), separator_id]
    assert our_ids(model, text) == expected
