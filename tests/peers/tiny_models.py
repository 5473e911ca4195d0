"""Small random models, saved by `transformers`."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM

from programs import bitmill

SPECIALS = {"bos_token": "<s>", "eos_token": "</s>"}
# Each configuration class knows these names, whatever it calls them in config.json.
SIZES = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
}


def byte_tokenizer():
    """A token for each byte, and the one merge without which llama.cpp loads no BPE."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "th"]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, [("t", "h")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(list(SPECIALS.values()))
    return tokenizer


@torch.no_grad()
def randomize(model):
    """Unlike the usual start, this makes every norm, bias and position matter to the logits."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.dim() >= 2:
            parameter.normal_(0, 1.3 * model.config.get_text_config().hidden_size ** -0.5)
        else:
            parameter.normal_(0 if name.endswith("bias") else 1, 0.3)
        if name.endswith("A_log"):
            parameter -= 4  # Slow enough a decay that old tokens matter.
        if name.endswith("conv1d.weight"):
            parameter.normal_(0, 0.5)
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.uniform_(0.5, 1)


def save_tokenizer(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(SPECIALS))


def save_model(folder, model_type="llama", tokenizer=None, **settings):
    """Returns the model, which has more embedding rows than tokens."""
    tokenizer = tokenizer or byte_tokenizer()
    ids = {f"{role}_id": tokenizer.token_to_id(token) for role, token in SPECIALS.items()}
    ids |= {"pad_token_id": None, "vocab_size": tokenizer.get_vocab_size() + 5}
    config = AutoConfig.for_model(model_type, **(SIZES | ids | settings))
    model = AutoModelForCausalLM.from_config(config).eval()
    randomize(model)
    model.save_pretrained(folder)
    save_tokenizer(tokenizer, folder)
    return model


def converted(source, folder, *options):
    """The model as transformers loads it after bitmill has read it."""
    bitmill("convert", source, "-o", folder, "--to", "F32", *options)
    return AutoModelForCausalLM.from_pretrained(folder)


@torch.no_grad()
def assert_same_logits(ours, theirs):
    ids = torch.arange(0, 250, 5)[None]
    torch.testing.assert_close(ours(ids).logits, theirs(ids).logits, rtol=1e-3, atol=1e-3)


@dataclass
class TinyModel:
    folder: Path
    gguf: Path
    imatrix: Path


def make_tiny_model(root, **settings):
    tiny = TinyModel(root / "tiny", root / "tiny.gguf", root / "imatrix.gguf")
    save_model(tiny.folder, **settings)
    bitmill("convert", tiny.folder, "-o", tiny.gguf, "--to", "F32")
    bitmill("imatrix", tiny.gguf, "-o", tiny.imatrix, "--tokens", 256)
    return tiny
