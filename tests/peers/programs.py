"""Runs bitmill and llama.cpp's tools, from where `make peers` says that they are."""

import json
import os
import re
import subprocess
from pathlib import Path

LLAMA_SOURCE = Path(os.environ["LLAMA_SOURCE"])
LLAMA_BUILDS = {"current": os.environ["LLAMA_BIN"], "old": os.environ.get("LLAMA_OLD_BIN")}
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Prose that every Debian machine has, and that no update changes.
CALIBRATION_TEXT = Path("/usr/share/common-licenses/Apache-2.0")
EVALUATION_TEXT = Path("/usr/share/common-licenses/GPL-3")


def run(program, *arguments, status=0, stdin="", cwd=None):
    """Fails the test unless the exit status is `status`; None accepts any."""
    command = [str(word) for word in (program, *arguments)]
    result = subprocess.run(
        command, input=stdin, capture_output=True, encoding="utf-8", errors="replace", cwd=cwd
    )
    assert status in (None, result.returncode), f"{command[:9]}\n{result.stderr[-3000:]}"
    return result


def bitmill(*arguments, **options):
    return run(os.environ["BITMILL"], *arguments, **options)


def bitmill_json(*arguments, **options):
    return json.loads(bitmill(*arguments, "--json", **options).stdout)


def llama(tool, *arguments, build="current"):
    # Spinning workers would starve its logging thread, and crawl on a busy machine.
    program = Path(LLAMA_BUILDS[build]) / f"llama-{tool}"
    return run("env", "OMP_WAIT_POLICY=passive", program, *arguments)


def listed_presets():
    help_text = bitmill("quantize", "--help").stdout
    presets = re.search(r"the others are:\n(.*?)\n\s+-", help_text, re.DOTALL)[1].split()
    assert "Q4_K_M" in presets
    return presets


def our_scores(model, context, chunks, *options):
    cut = ["--text", EVALUATION_TEXT, "--ctx", context, "--chunks", chunks]
    return bitmill_json("eval", model, *cut, *options)


def llama_scores(model, context, chunks, *options, build="current"):
    """What llama-perplexity prints, under the names that `bitmill eval --json` has."""
    cut = ["-f", EVALUATION_TEXT, "-c", context, "-b", context, "--chunks", chunks]
    patterns = {"perplexity": r"(?:Final estimate: PPL =|Mean PPL\(Q\) +:) +(\S+)"}
    if "--kl-divergence" in options:
        patterns["kl"] = r"Mean +KLD: +(\S+)"
    # It does not wait for its logging thread, so a short run sometimes loses its last lines.
    for _ in range(10):
        result = llama("perplexity", "-m", model, *cut, "--no-warmup", *options, build=build)
        log = result.stdout + result.stderr
        matches = {name: re.search(pattern, log) for name, pattern in patterns.items()}
        if all(matches.values()):
            return {name: float(match[1]) for name, match in matches.items()}
    raise AssertionError(f"llama-perplexity gave no result:\n{log[-3000:]}")
