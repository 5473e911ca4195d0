"""Quantizes a model with one of the Python tools, for servers.py.

Usage: server_peers.py METHOD MODEL CALIBRATION TOKENS OUTPUT

Prints the seconds from loading the model to having saved the result, which leaves imports out.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from auto_round import AutoRound
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from datasets import Dataset
from hqq.core.quantize import Quantizer
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier
from llmcompressor.modifiers.transform import AWQModifier, SmoothQuantModifier, SpinQuantModifier
from transformers import AutoModelForCausalLM, AutoTokenizer

# llmcompressor's AWQ pins memory for a GPU, and fails where there is none.
torch.Tensor.pin_memory = torch.Tensor.contiguous

GROUP = 64
CONTEXT = 512


def four_bits(*, symmetric: bool) -> dict[str, Any]:
    weights = QuantizationArgs(num_bits=4, symmetric=symmetric, group_size=GROUP)
    scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    return {"config_groups": {"group_0": scheme}, "ignore": ["lm_head"]}


RECIPES: dict[str, Callable[[], list[Any]]] = {
    "rtn": lambda: [QuantizationModifier(**four_bits(symmetric=True))],
    "gptq": lambda: [GPTQModifier(**four_bits(symmetric=True))],
    "awq": lambda: [AWQModifier(), QuantizationModifier(**four_bits(symmetric=False))],
    "smoothquant": lambda: [
        SmoothQuantModifier(smoothing_strength=0.5),
        QuantizationModifier(targets="Linear", scheme="W8A8", ignore=["lm_head"]),
    ],
    "quarot": lambda: [
        SpinQuantModifier(rotations=["R1", "R2"], transform_block_size=GROUP),
        GPTQModifier(**four_bits(symmetric=True)),
    ],
}


def with_llmcompressor(method: str, model: Any, texts: torch.Tensor, output: str) -> None:
    data = Dataset.from_dict({"input_ids": texts, "attention_mask": torch.ones_like(texts)})
    calibration = {"dataset": data, "max_seq_length": CONTEXT, "num_calibration_samples": len(data)}
    oneshot(model=model, recipe=RECIPES[method](), **({} if method == "rtn" else calibration))
    model.save_pretrained(output, save_compressed=True)


def with_hqq(model: Any, output: str) -> None:
    """Only hqq loads its own files, so the values are saved as floats."""
    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            codes, meta = Quantizer.quantize(
                module.weight,
                nbits=4,
                group_size=GROUP,
                axis=1,
                round_zero=True,
                bitpack=False,
                device="cpu",
            )
            values = (codes - meta["zero"]) * meta["scale"]
            module.weight.data = values.view_as(module.weight).to(module.weight.dtype)
    model.save_pretrained(output)


def with_auto_round(model: Any, tokenizer: Any, texts: torch.Tensor, output: str) -> None:
    """Its light recipe: the default one takes over an hour on two cores."""
    calibration = {"dataset": list(texts[:, None]), "nsamples": len(texts), "seqlen": CONTEXT}
    tool = AutoRound(
        model,
        tokenizer,
        scheme="W4A16",
        group_size=GROUP,
        iters=50,
        lr=5e-3,
        batch_size=2,
        device_map="cpu",
        amp=model.dtype == torch.bfloat16,
        **calibration,
    )
    tool.quantize()
    model.save_pretrained(output)


def main() -> None:
    method, folder, calibration, tokens, output = sys.argv[1:]
    started = time.perf_counter()
    # Without the instructions for it, BF16 would make the peers several times slower.
    kind = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=kind)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(Path(calibration).read_text()).input_ids[: int(tokens)]
    texts = torch.tensor(ids).view(-1, CONTEXT)
    if method == "hqq":
        with_hqq(model, output)
    elif method == "auto-round":
        with_auto_round(model, tokenizer, texts, output)
    else:
        with_llmcompressor(method, model, texts, output)
    tokenizer.save_pretrained(output)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
