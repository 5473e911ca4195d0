"""Quantized Hugging Face folders, against compressed-tensors, GPTQModel and EXL3's definition."""

import json

import numpy as np
import pytest
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from programs import bitmill, our_scores
from test_architectures import CHUNKS, CONTEXT, MODELS, log_probabilities
from tiny_models import assert_same_logits, byte_tokenizer, converted, save_model, save_tokenizer

# GPTQModel would otherwise compile each of its layers, which takes far longer than these tests.
torch._dynamo.config.disable = True

QUICKLY = ["--effort", "fast", "--tokens", 256, "--no-check"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    return folder, log_probabilities(save_model(folder, num_key_value_heads=2, attention_bias=True))


def loaded(folder):
    """By transformers, which hands each format to its own library."""
    scheme = json.loads((folder / "config.json").read_text())["quantization_config"]
    if scheme["quant_method"] == "compressed-tensors":
        # Its 4-bit floats always unpack to BF16.
        kind = torch.bfloat16 if "fp4" in scheme["format"] else torch.float32
        return AutoModelForCausalLM.from_pretrained(folder, dtype=kind)
    from gptqmodel import BACKEND, GPTQModel

    backend = BACKEND.GPTQ_TORCH if scheme["quant_method"] == "gptq" else BACKEND.AWQ_TORCH
    return GPTQModel.load(str(folder), device="cpu", backend=backend).model


def divergence(rows, other):
    return (rows.float().exp() * (rows.float() - other.float())).sum(-1).mean().item()


def predictions(model):
    model.register_forward_hook(lambda _, __, out: out.__setitem__("logits", out.logits.float()))
    return log_probabilities(model)


def assert_read_alike(folder, source, expected, scratch):
    """GPTQModel computes in 16 bits, which alone gives a KL of about 0.0002."""
    theirs = predictions(loaded(folder))
    assert divergence(log_probabilities(converted(folder, scratch)), theirs) < 1e-3
    ours = our_scores(folder, CONTEXT, CHUNKS, "--against", source)["kl"]
    assert ours == pytest.approx(divergence(expected, theirs), rel=0.05, abs=1e-3)


@pytest.mark.parametrize(
    "target",
    [
        *["W4A16", "W8A16 --group-size -1", "NVFP4A16", "MXFP4A16", "AWQ --group-size 64"],
        *[f"GPTQ --bits {bits}" for bits in (2, 4, 8)],
    ],
)
def test_their_library_reads_our_weights(original, target, tmp_path):
    source, expected = original
    bitmill("quantize", source, "-o", tmp_path / "ours", *QUICKLY, "--to", *target.split())
    assert_read_alike(tmp_path / "ours", source, expected, tmp_path / "floats")


@pytest.mark.parametrize("target", ["W8A8", "FP8", "NVFP4", "MXFP4", "W4A4"])
def test_rounded_activations_lose_what_they_do_in_their_library(original, target, tmp_path):
    source, expected = original
    bitmill("quantize", source, "-o", tmp_path / "ours", *QUICKLY, "--to", target)
    theirs = divergence(expected, predictions(loaded(tmp_path / "ours")))
    weights_alone = divergence(
        expected, log_probabilities(converted(tmp_path / "ours", tmp_path / "floats"))
    )
    ours = our_scores(tmp_path / "ours", CONTEXT, CHUNKS, "--against", source)["kl"]
    assert ours == pytest.approx(theirs, rel=0.15, abs=4e-4)
    assert ours > 1.4 * weights_alone


@pytest.mark.parametrize(
    ("family", "target"), [("gpt2", "GPTQ"), ("qwen3.5", "W4A16"), ("gemma3", "W4A16")]
)
def test_other_arrangements(family, target, tmp_path):
    expected = log_probabilities(save_model(tmp_path / "hf", **MODELS[family]))
    bitmill("quantize", tmp_path / "hf", "-o", tmp_path / "ours", *QUICKLY, "--to", target)
    assert_read_alike(tmp_path / "ours", tmp_path / "hf", expected, tmp_path / "floats")


@pytest.mark.parametrize(
    "weights",
    [
        {"num_bits": 4, "symmetric": False, "strategy": "group", "group_size": 64},
        {"num_bits": 3, "symmetric": False, "strategy": "group", "group_size": 128},
        {"num_bits": 8, "symmetric": True, "strategy": "channel"},
    ],
    ids=lambda weights: str(weights["num_bits"]),
)
def test_we_read_what_compressed_tensors_wrote(original, weights, tmp_path):
    source, expected = original
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    for module in (m for m in model.modules() if hasattr(m, "weight_scale")):
        values = module.weight.data.view(*module.weight_scale.shape, -1)
        found = calculate_qparams(
            values.amin(-1), values.amax(-1), module.quantization_scheme.weights
        )
        for name, value in zip(["weight_scale", "weight_zero_point"], found, strict=True):
            getattr(module, name).data.copy_(value)
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format="pack-quantized")
    compressor.compress_model(model)
    model.save_pretrained(tmp_path / "theirs")
    compressor.update_config(tmp_path / "theirs")
    save_tokenizer(byte_tokenizer(), tmp_path / "theirs")
    assert_read_alike(tmp_path / "theirs", source, expected, tmp_path / "floats")


def packed_by_gptqmodel(linear, bits):
    """With zero points, and with groups of scattered inputs as act-order leaves them."""
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear

    order = torch.randperm(linear.in_features)
    groups = linear.weight.data[:, order].view(linear.out_features, -1, 64)
    scales = (2.4 * groups.abs().amax(-1) / 2**bits).half().float()
    zeros = torch.randint_like(scales, 2) + 2 ** (bits - 1) - 1
    g_idx = (order.argsort() // 64).int()
    codes = (linear.weight.data / scales[:, g_idx] + zeros[:, g_idx]).round().clamp(0, 2**bits - 1)
    linear.weight.data = (codes - zeros[:, g_idx]) * scales[:, g_idx]
    sizes = {"in_features": linear.in_features, "out_features": linear.out_features}
    packed = TorchLinear(
        bits=bits,
        group_size=64,
        sym=False,
        desc_act=True,
        bias=False,
        register_buffers=True,
        **sizes,
    )
    packed.pack_original(linear, scales, zeros, g_idx)
    return {
        name: getattr(packed, name).contiguous()
        for name in ("qweight", "qzeros", "scales", "g_idx")
    }


@pytest.mark.parametrize("bits", [3, 4])
def test_we_read_and_convert_what_gptqmodel_packed(bits, tmp_path):
    theirs = tmp_path / "theirs"
    model = save_model(theirs, num_hidden_layers=1)
    tensors = load_file(theirs / "model.safetensors")
    for stem, module in model.model.layers.named_modules(prefix="model.layers"):
        if isinstance(module, torch.nn.Linear):
            del tensors[f"{stem}.weight"]
            tensors |= {
                f"{stem}.{name}": part for name, part in packed_by_gptqmodel(module, bits).items()
            }
    save_file(tensors, theirs / "model.safetensors")
    model.config.quantization_config = {"quant_method": "gptq", "checkpoint_format": "gptq_v2"}
    model.config.save_pretrained(theirs)

    assert_same_logits(converted(theirs, tmp_path / "floats"), model)
    assert our_scores(theirs, CONTEXT, CHUNKS, "--against", tmp_path / "floats")["kl"] < 1e-3
    bitmill("convert", theirs, "-o", tmp_path / "again", "--to", "GPTQ")
    assert divergence(log_probabilities(model), predictions(loaded(tmp_path / "again"))) < 1e-3
    refusal = bitmill("convert", theirs, "-o", tmp_path / "awq", "--to", "AWQ", status=1)
    assert "use quantize" in refusal.stderr


def exl3_matrix(trellis, suh, svh):
    """ExLlamaV3 needs a GPU, so this follows its definition of the format."""
    rate = trellis.shape[2] // 16
    words = trellis.view("<u4").astype(">u4")
    stream = np.unpackbits(words.view(np.uint8), axis=-1).astype(np.uint64)
    ends = (np.arange(256)[:, None] + 1) * rate
    states = stream[..., (ends - 16 + np.arange(16)) % (256 * rate)] @ (
        1 << np.arange(15, -1, -1)
    ).astype(np.uint64)
    hashed = (states * 0x83DCD12D).astype("<u4", order="C")[..., None].view(np.uint8).sum(-1)
    factor, shift = np.array([0x1EEE, 0xC931], np.uint16).view(np.float16).astype(float)
    lane, j = np.divmod(np.arange(256), 8)
    tiles = np.empty((*trellis.shape[:2], 16, 16))
    tiles[..., 2 * (lane % 4) + np.array([0, 1, 8, 9])[j % 4], lane // 4 + 8 * (j // 4)] = (
        1024 + hashed
    ) * factor + shift
    inner = tiles.transpose(0, 2, 1, 3).reshape(len(suh), len(svh))
    block = (
        np.array([[(-1) ** (a & b).bit_count() for a in range(128)] for b in range(128)]) / 128**0.5
    )
    left, right = (np.kron(np.eye(len(side) // 128), block) for side in (suh, svh))
    return (suh[:, None] * (left @ inner @ right) * svh).T


def test_exl3_is_as_its_definition_says(tmp_path):
    model = save_model(
        tmp_path / "hf",
        num_hidden_layers=1,
        intermediate_size=96,
        hidden_size=192,
        num_attention_heads=2,
    )
    bitmill(
        "quantize", tmp_path / "hf", "-o", tmp_path / "ours", *QUICKLY, "--to", "EXL3", "--bpw", 3.5
    )
    stored = load_file(tmp_path / "ours" / "model.safetensors")
    ours = converted(tmp_path / "ours", tmp_path / "floats").state_dict()
    stems = [name.removesuffix("trellis") for name in stored if name.endswith("trellis")]
    assert len(stems) == 8
    for stem in stems:
        wanted = model.state_dict()[stem + "weight"].numpy()
        matrix = exl3_matrix(*(stored[stem + part].numpy() for part in ("trellis", "suh", "svh")))
        matrix = matrix[: wanted.shape[0], : wanted.shape[1]]
        np.testing.assert_allclose(ours[stem + "weight"], matrix, atol=5e-4)
        assert np.linalg.norm(matrix - wanted) < 0.16 * np.linalg.norm(wanted)
