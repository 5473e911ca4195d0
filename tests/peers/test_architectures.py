"""The forward pass and the conversion of each architecture, against transformers and llama.cpp."""

import re
import struct

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from programs import EVALUATION_TEXT, LLAMA_SOURCE, bitmill, llama_scores, our_scores
from tiny_models import byte_tokenizer, save_model

CONTEXT, CHUNKS = 128, 2
# On these models a lost bias or a wrong angle gives a KL of 0.001 or more.
LARGEST_KL = 1e-4


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **settings}}


def phi3(short_context):
    factors = {"short_factor": [1 + i / 20 for i in range(24)], "long_factor": [*range(2, 26)]}
    return {"model_type": "phi3", "num_key_value_heads": 2, "partial_rotary_factor": 0.75} | {
        "max_position_embeddings": 2048,
        "original_max_position_embeddings": short_context,
        "rope_scaling": {"type": "longrope", **factors},
    }


ORIGINAL_CONTEXT = {"original_max_position_embeddings": 128}
ALTERNATING = ["sliding_attention", "full_attention"]
GEMMA = {"num_key_value_heads": 2, "head_dim": 32, "sliding_window": 20, "vocab_size": 259}
GEMMA4 = GEMMA | {"model_type": "gemma4_text", "layer_types": ALTERNATING, "global_head_dim": 64}
GEMMA4 |= {"vocab_size_per_layer_input": 259, "final_logit_softcapping": 5.0}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
QWEN35 = {"num_key_value_heads": 2, "full_attention_interval": 2}
QWEN35 |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6}
QWEN35 |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32}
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
    "gpt2": {"model_type": "gpt2", "n_ctx": 512},
    "gemma2": GEMMA
    | {"model_type": "gemma2", "query_pre_attn_scalar": 32}
    | {
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 5.0,
        "attn_implementation": "eager",
    },
    "gemma3": GEMMA
    | {"model_type": "gemma3_text", "query_pre_attn_scalar": 32}
    | {"num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gemma3-alternating": GEMMA
    | {"model_type": "gemma3_text", "query_pre_attn_scalar": 32, "layer_types": ALTERNATING},
    "gemma4-layer-inputs": GEMMA4
    | {"num_hidden_layers": 4, "layer_types": 2 * ALTERNATING, "num_kv_shared_layers": 2}
    | {"use_double_wide_mlp": True, "hidden_size_per_layer_input": 32},
    "gemma4-experts": GEMMA4
    | EXPERTS
    | {"enable_moe_block": True, "top_k_experts": 2, "attention_k_eq_v": True}
    | {"num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0},
    "phi3-short": phi3(512),
    "phi3-long": phi3(64),
    "smollm3": {"model_type": "smollm3", "num_hidden_layers": 4, "num_key_value_heads": 2},
    "granite": {"model_type": "granite", "embedding_multiplier": 3.0, "logits_scaling": 0.8}
    | {"attention_multiplier": 0.06, "residual_multiplier": 0.5},
    "mixtral": {"model_type": "mixtral", "num_key_value_heads": 2, "num_local_experts": 4},
    "qwen3-moe": EXPERTS | {"model_type": "qwen3_moe", "norm_topk_prob": True},
    "qwen3.5": QWEN35 | {"model_type": "qwen3_5_text"},
    "qwen3.5-moe": QWEN35
    | EXPERTS
    | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 96},
}


def chunks():
    ids = byte_tokenizer().encode(EVALUATION_TEXT.read_text()).ids
    return torch.tensor(ids[: CHUNKS * CONTEXT], dtype=torch.int32).view(CHUNKS, CONTEXT)


@torch.no_grad()
def log_probabilities(model):
    """At the positions that llama-perplexity scores."""
    return model(chunks().long()).logits[:, CONTEXT // 2 : -1].log_softmax(-1).flatten(0, 1)


def write_kl_base(path, rows):
    """The file that llama-perplexity would have written for a model that predicts these."""
    with path.open("wb") as file:
        file.write(b"_logits_" + struct.pack("<3i", CONTEXT, rows.shape[1], CHUNKS))
        file.write(chunks().numpy().tobytes())
        for row in rows.numpy():
            lowest = max(row.min(), row.max() - 16)
            step = (row.max() - lowest) / 65535
            codes = np.rint((row - lowest).clip(0) / step).astype(np.uint16)
            file.write(
                struct.pack("<2f", step, lowest) + np.pad(codes, (0, len(row) % 2)).tobytes()
            )


@pytest.fixture(scope="module", params=MODELS)
def saved(request, tmp_path_factory):
    """A folder with hf/, model.gguf and transformers.kld, and the predictions in the last."""
    root = tmp_path_factory.mktemp(request.param)
    expected = log_probabilities(save_model(root / "hf", **MODELS[request.param]))
    write_kl_base(root / "transformers.kld", expected)
    bitmill("convert", root / "hf", "-o", root / "model.gguf", "--to", "F32")
    return root, expected


def against_transformers(root):
    return ["--kl-divergence-base", root / "transformers.kld", "--kl-divergence"]


def our_kl(model, root):
    output = bitmill("llama-perplexity", "-m", model, *against_transformers(root)).stdout
    return float(re.search(r"Mean +KLD: +(\S+)", output)[1])


@pytest.mark.parametrize("source", ["hf", "model.gguf"])
def test_our_logits(saved, source):
    root, _ = saved
    assert abs(our_kl(root / source, root)) < LARGEST_KL


def test_llama_cpp_on_our_gguf(saved, llama_build):
    root, _ = saved
    options = against_transformers(root)
    scores = llama_scores(root / "model.gguf", CONTEXT, CHUNKS, *options, build=llama_build)
    assert abs(scores["kl"]) < LARGEST_KL


def test_our_logits_from_the_converters_gguf(saved, tmp_path, monkeypatch):
    root, expected = saved
    if root.name.startswith("gemma3-alternating"):
        pytest.skip("the converter loses which layers slide")
    monkeypatch.syspath_prepend(LLAMA_SOURCE)
    import conversion
    import gguf

    def set_vocab(converter):
        """The converter knows only tokenizers that it has seen, and the test needs no text."""
        converter.gguf_writer.add_tokenizer_model("gpt2")
        converter.gguf_writer.add_token_list([f"t{i}" for i in range(expected.shape[1])])
        converter.gguf_writer.add_token_merges(["t 1"])

    settings = conversion.ModelBase.load_hparams(root / "hf", False)
    kind = conversion.get_model_class(settings["architectures"][0])
    monkeypatch.setattr(kind, "set_vocab", set_vocab)
    monkeypatch.setattr(kind, "no_mtp", True)
    kind(root / "hf", gguf.LlamaFileType.ALL_F32, tmp_path / "theirs.gguf", eager=True).write()
    assert abs(our_kl(tmp_path / "theirs.gguf", root)) < LARGEST_KL


def test_transformers_on_our_export(saved, tmp_path):
    root, expected = saved
    bitmill("convert", root / "model.gguf", "-o", tmp_path / "exported", "--to", "F32")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "exported", attn_implementation="eager")
    torch.testing.assert_close(log_probabilities(model), expected, rtol=0, atol=0.01)


def test_calibration_beats_plain_rounding(saved, tmp_path):
    root, _ = saved
    output = tmp_path / "quantized.gguf"
    quantize = ["quantize", root / "hf", "--to", "Q4_0", "-o", output, "--force", "--no-check"]
    calibration = ["--tokens", 1024, "--ctx", CONTEXT, "--calibration", EVALUATION_TEXT]

    def loss(*options):
        bitmill(*quantize, *options)
        return our_scores(output, CONTEXT, CHUNKS, "--against", root / "hf")["kl"]

    assert loss(*calibration) < loss("--effort", "none")
