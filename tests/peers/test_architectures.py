"""The forward pass and the conversion of each architecture, against transformers and llama.cpp."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from programs import EVALUATION_TEXT, bitmill, llama_scores, our_scores
from tiny_models import byte_tokenizer, save_model

CONTEXT, CHUNKS = 128, 2
# On these models a lost bias or a wrong angle moves the perplexity by several percent.
TOLERANCE = 0.002


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **settings}}


ORIGINAL_CONTEXT = {"original_max_position_embeddings": 128}
MODELS = {
    "llama": {"num_key_value_heads": 2},
    "llama-tied-biased": {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    "llama3-rope": rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL_CONTEXT),
    "linear-rope": rope("linear"),
    "yarn-rope": {"model_type": "qwen2", "num_key_value_heads": 2}
    | rope("yarn", **ORIGINAL_CONTEXT),
    "mistral": {"model_type": "mistral", "num_key_value_heads": 1, "head_dim": 32},
    "qwen2": {"model_type": "qwen2", "num_key_value_heads": 2, "tie_word_embeddings": True},
    "qwen3": {"model_type": "qwen3", "num_key_value_heads": 2, "head_dim": 128},
    "gpt2": {"model_type": "gpt2"},
}


@torch.no_grad()
def transformers_perplexity(model):
    ids = byte_tokenizer().encode(EVALUATION_TEXT.read_text()).ids
    chunks = torch.tensor(ids[: CHUNKS * CONTEXT]).view(CHUNKS, CONTEXT)
    logits = model(chunks).logits[:, CONTEXT // 2 : -1]
    targets = chunks[:, CONTEXT // 2 + 1 :]
    return torch.nn.functional.cross_entropy(logits.transpose(1, 2), targets).exp().item()


@pytest.fixture(scope="module", params=MODELS)
def saved(request, tmp_path_factory):
    """A folder with hf/ and model.gguf, and the perplexity that they should have."""
    root = tmp_path_factory.mktemp(request.param)
    model = save_model(root / "hf", **MODELS[request.param])
    bitmill("convert", root / "hf", "-o", root / "model.gguf", "--to", "F32")
    return root, pytest.approx(transformers_perplexity(model), rel=TOLERANCE)


@pytest.mark.parametrize("source", ["hf", "model.gguf"])
def test_our_perplexity(saved, source):
    root, expected = saved
    assert our_scores(root / source, CONTEXT, CHUNKS)["perplexity"] == expected


def test_llama_cpp_on_our_gguf(saved, llama_build):
    root, expected = saved
    scores = llama_scores(root / "model.gguf", CONTEXT, CHUNKS, build=llama_build)
    assert scores["perplexity"] == expected


def test_transformers_on_our_export(saved, tmp_path):
    root, expected = saved
    bitmill("convert", root / "model.gguf", "-o", tmp_path / "exported", "--to", "F32")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "exported")
    assert transformers_perplexity(model) == expected
