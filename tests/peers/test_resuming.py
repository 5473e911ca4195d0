"""Runs that are killed."""

import os
import random
import subprocess
import time

import pytest

from programs import bitmill
from tiny_models import save_model

KILLS = int(os.environ.get("BITMILL_KILLS", 4))


def contents(path):
    return [file.read_bytes() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


@pytest.mark.parametrize("target", ["Q3_K_M --effort best --fold", "AWQ --method awq"])
def test_a_run_that_is_killed_at_random_gives_the_same_bytes(tmp_path, target):
    save_model(tmp_path / "hf", num_hidden_layers=3)
    command = [
        "quantize",
        tmp_path / "hf",
        "--tokens",
        17000,
        "--ctx",
        128,
        "--to",
        *target.split(),
    ]
    started = time.perf_counter()
    bitmill(*command, "-o", tmp_path / "unbroken")
    seconds = time.perf_counter() - started

    moments = random.Random(1)
    words = [os.environ["BITMILL"], *map(str, command), "-o", tmp_path / "resumed", "--force"]
    for _ in range(KILLS):
        try:
            subprocess.run(
                words, capture_output=True, check=True, timeout=moments.uniform(0, seconds / 2)
            )
        except subprocess.TimeoutExpired:
            continue
        assert contents(tmp_path / "resumed") == contents(tmp_path / "unbroken")
    bitmill(*words[1:])
    assert contents(tmp_path / "resumed") == contents(tmp_path / "unbroken")
    assert not (tmp_path / "resumed.partial").exists()
