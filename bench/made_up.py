"""Saves a model of random weights: made_up.py FOLDER TOKENIZER MODEL_TYPE SIZES_AS_JSON.

It is a program of its own because a child's peak memory starts from its parent's.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    folder, source, model_type, sizes = sys.argv[1:]
    tokenizer = AutoTokenizer.from_pretrained(source)
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    config = AutoConfig.for_model(model_type, **ids, **json.loads(sizes))
    partial = Path(f"{folder}.partial")
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(partial)
    tokenizer.save_pretrained(partial)
    partial.rename(folder)


if __name__ == "__main__":
    main()
