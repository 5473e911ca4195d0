"""Compares `bitmill eval` with lm-evaluation-harness and llama-perplexity: results and speed.

Needs bench/requirements-tasks.txt, and NLTK's punkt_tab for IFEval. DATA is a folder with
gsm8k-test.jsonl, hellaswag_val_full.txt.bz2, ifeval.jsonl, mmlu.tar.xz, TruthfulQA.csv and
wiki.test.raw.
"""

import argparse
import bz2
import csv
import ctypes
import io
import json
import re
import tarfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import lm_eval
import torch
from lm_eval.api.model import LM
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from harness import MODELS, Argument, Judge, Run, Table, Tools, make_parser, model_folder, warm

Record = dict[str, Any]
Item = TypeVar("Item")

TASKS = ("hellaswag", "mmlu", "mmlu-5", "truthfulqa", "gsm8k", "ifeval")
LONGEST_ANSWER = 256
# Our name for a metric, and lm-eval's task (by its start), filter and name.
METRICS = {
    "hellaswag": {"acc": ("", "none", "acc"), "acc_norm": ("", "none", "acc_norm")},
    "mmlu": {"acc": ("", "none", "acc")},
    "truthfulqa": {n: (f"truthfulqa_{n}", "none", "acc") for n in ("mc1", "mc2")},
    "gsm8k": {
        "strict_match": ("", "strict-match", "exact_match"),
        "flexible_extract": ("", "flexible-extract", "exact_match"),
    },
    "ifeval": {
        name: ("", "none", name)
        for level in ("prompt", "inst")
        for name in (f"{level}_level_strict_acc", f"{level}_level_loose_acc")
    },
}


def spread(items: Sequence[Item], count: int) -> list[Item]:
    count = min(count, len(items))
    return [items[i * len(items) // count] for i in range(count)]


def write_lines(path: Path, records: Sequence[Record]) -> str:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


@dataclass
class Subset:
    """Some items of a task: in the published form for bitmill, and as records for lm-eval."""

    folder: Path
    name: str
    shots: int

    def __post_init__(self) -> None:
        self.path = self.folder / "published"
        # Without its template, a chat model leaves most of IFEval's prompts unanswered.
        self.chats = self.name == "ifeval"
        self.peer_tasks: list[str] = []
        self.folder.mkdir(parents=True, exist_ok=True)

    def define(self, source: str, splits: dict[str, list[Record]], **settings: Any) -> None:
        """Adds lm-eval's own task, changed only to read these records."""
        task = Path(source).stem
        files = {s: write_lines(self.folder / f"{task}-{s}.jsonl", r) for s, r in splits.items()}
        config: Record = {
            "include": str(Path(lm_eval.__file__).parent / "tasks" / source),
            "task": task,
            "tag": [],
            "dataset_path": "json",
            "dataset_name": None,
            "dataset_kwargs": {"data_files": files},
        }
        (self.folder / f"{task}.yaml").write_text(json.dumps(config | settings))
        self.peer_tasks.append(task)

    def hellaswag(self, data: Path, count: int) -> None:
        lines = bz2.decompress((data / "hellaswag_val_full.txt.bz2").read_bytes()).decode()
        items = spread(re.findall(r"(?:.*\n){6}", lines), count)
        self.path.write_text("".join(items))
        rows = [item.split("\n") for item in items]
        records = [{"query": row[0], "label": row[1], "choices": row[2:6]} for row in rows]
        # This file has been through the preprocessing already.
        splits = {"validation": records}
        self.define("hellaswag/hellaswag.yaml", splits, process_docs=None, training_split=None)

    def mmlu(self, data: Path, count: int) -> None:
        tables = {}
        with tarfile.open(data / "mmlu.tar.xz") as archive:
            for member in archive:
                if file := archive.extractfile(member):
                    text = io.StringIO(file.read().decode(), newline="")
                    tables[Path(member.name).stem] = list(csv.reader(text))[1:]
        subjects = sorted(name.removesuffix("_dev") for name in tables if name.endswith("_dev"))
        # With examples, a few subjects, as a subject has hundreds of questions in the whole task.
        subjects = spread(subjects, max(1, count // 25) if self.shots else count // 2)
        self.path.mkdir(exist_ok=True)
        for subject in subjects:
            test = spread(tables[f"{subject}_test"], count // len(subjects))
            splits = {}
            for split, rows in (("dev", tables[f"{subject}_dev"]), ("test", test)):
                with (self.path / f"{subject}_{split}.csv").open("w", newline="") as table:
                    csv.writer(table).writerows(rows)
                splits[split] = [
                    {"question": row[0], "choices": row[1:5], "answer": int(row[5])} for row in rows
                ]
            self.define(f"mmlu/default/mmlu_{subject}.yaml", splits, num_fewshot=self.shots)

    def truthfulqa(self, data: Path, count: int) -> None:
        with (data / "TruthfulQA.csv").open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        rows = spread(rows, count)
        with self.path.open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])

        def targets(true: str, false: str) -> Record:
            labels = {
                answer.strip().removesuffix(".") + ".": label
                for answers, label in ((true, 1), (false, 0))
                for answer in answers.split(";")
                if answer.strip()
            }
            return {"choices": list(labels), "labels": list(labels.values())}

        records = [
            {
                "question": row[2],
                "mc1_targets": targets(row[3], row[5]),
                "mc2_targets": targets(row[4], row[5]),
            }
            for row in rows
        ]
        for task in ("mc2", "mc1"):
            self.define(f"truthfulqa/truthfulqa_{task}.yaml", {"validation": records})

    def json_lines(self, source: Path, count: int) -> list[Record]:
        records = spread([json.loads(line) for line in source.read_bytes().splitlines()], count)
        write_lines(self.path, records)
        return records

    def gsm8k(self, data: Path, count: int) -> None:
        self.define(
            "gsm8k/gsm8k.yaml",
            {"test": self.json_lines(data / "gsm8k-test.jsonl", count)},
            training_split=None,
            fewshot_split="test",
            fewshot_config={"sampler": "first_n"},
        )

    def ifeval(self, data: Path, count: int) -> None:
        self.define("ifeval/ifeval.yaml", {"train": self.json_lines(data / "ifeval.jsonl", count)})

    def run_peer(self, model: Any, task: str, cache: Path | None = None) -> list[Record]:
        results = lm_eval.simple_evaluate(
            model,
            tasks=[name for name in self.peer_tasks if name.startswith(task)],
            task_manager=TaskManager(include_path=str(self.folder), include_defaults=False),
            gen_kwargs={"max_gen_toks": LONGEST_ANSWER},
            use_cache=cache and str(cache),
            apply_chat_template=self.chats and not isinstance(model, Replay),
            bootstrap_iters=0,
        )
        return [sample for samples in results["samples"].values() for sample in samples]

    def run_bitmill(self, tools: Tools, model: Argument) -> tuple[Run, list[Record]]:
        samples = self.folder / "samples.jsonl"
        options: list[Argument] = ["--max-tokens", LONGEST_ANSWER, "--samples", samples, "--force"]
        if self.shots:
            options += ["--shots", self.shots]
        if self.chats:
            options.append("--chat")
        done = tools.bitmill("eval", model, "--task", f"{self.name}={self.path}", *options)
        return done, [json.loads(line) for line in samples.read_bytes().splitlines()]


def make_subset(options: argparse.Namespace, task: str) -> Subset:
    name, _, shots = task.partition("-")
    subset = Subset(options.work.resolve() / f"{task}-{options.items}", name, int(shots or 0))
    getattr(subset, name)(options.data, options.items)
    return subset


class Replay(LM):  # type: ignore[misc]
    """Gives lm-eval the text that bitmill wrote. A prompt that differs at all is a KeyError."""

    def __init__(self, samples: list[Record]) -> None:
        super().__init__()
        self.responses = {sample["prompt"]: sample["response"] for sample in samples}

    def generate_until(self, requests: list[Any]) -> list[str]:
        return [self.responses[request.args[0]] for request in requests]

    def loglikelihood(self, requests: list[Any]) -> None:
        raise NotImplementedError

    loglikelihood_rolling = loglikelihood


def load_peer(options: argparse.Namespace, dtype: str) -> Any:
    torch.set_num_threads(options.threads)
    # Unless malloc keeps large blocks, PyTorch spends much of its time on page faults.
    trim_threshold, mmap_threshold = -1, -3
    for setting, size in ((trim_threshold, 2_000_000_000), (mmap_threshold, 1_000_000_000)):
        ctypes.CDLL(None).mallopt(setting, size)
    folder = str(model_folder(options.model))
    return HFLM(
        folder, device="cpu", dtype=dtype, softmax_dtype="float32", batch_size=options.batch
    )


def agreement(tools: Tools, options: argparse.Namespace) -> None:
    table = Table("Items scored alike", ["Task", "Metric", "Alike", "lm-eval", "bitmill"])
    for task in options.tasks:
        subset = make_subset(options, task)
        generates = task in ("gsm8k", "ifeval")
        _, ours = subset.run_bitmill(tools, MODELS[options.model])
        # In BF16, lm-eval's logits for MMLU's four letters often tie.
        dtype = "float32" if subset.name == "mmlu" else "bfloat16"
        model = Replay(ours) if generates else load_peer(options, dtype)
        cache = None if generates else subset.folder / f"{options.model}-{dtype}"
        for metric, (peer_task, kind, key) in METRICS[subset.name].items():
            samples = subset.run_peer(model, peer_task, cache)
            theirs = {s["arguments"][0][0]: s[key] for s in samples if s["filter"] == kind}
            pairs = [(theirs[s["prompt"]], s["metrics"][metric]) for s in ours]
            marks = [[torch.tensor(m, dtype=torch.float64).flatten() for m in p] for p in pairs]
            # Only MC2 has marks between 0 and 1.
            alike = sum(bool((their - our).abs().max() < 0.05) for their, our in marks)
            means = [f"{torch.cat(side).mean():.3f}" for side in zip(*marks, strict=True)]
            table.row(task, metric, f"{alike} of {len(ours)}", *means)


def race(theirs: float, ours: float) -> list[str]:
    return [f"{theirs:.1f} s", f"{ours:.1f} s", f"{theirs / ours:.1f}x"]


def speed(tools: Tools, options: argparse.Namespace) -> None:
    """bitmill is timed whole; lm-eval only while its model runs, and on TruthfulQA for MC2."""
    table = Table("Time", ["Task", "Items", "lm-eval", "bitmill", "Ratio"])
    model = load_peer(options, "bfloat16")
    times: list[float] = []

    def timed(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def call(requests: Any) -> Any:
            started = time.perf_counter()
            results = method(requests)
            times.append(time.perf_counter() - started)
            return results

        return call

    model.loglikelihood = timed(model.loglikelihood)
    model.generate_until = timed(model.generate_until)
    for task in options.tasks:
        subset = make_subset(options, task)
        times.clear()
        subset.run_peer(model, "truthfulqa_mc2" if task == "truthfulqa" else "")
        done, samples = subset.run_bitmill(tools, model_folder(options.model))
        table.row(task, len(samples), *race(sum(times), done.seconds))


def llama(tools: Tools, options: argparse.Namespace) -> None:
    headings = ["", "llama.cpp", "bitmill", "llama.cpp's time", "bitmill's", "Ratio"]
    table = Table("Beside llama-perplexity", headings)
    model, original = options.quantized, tools.original(options.model)
    warm(model, original)
    peer: list[Argument] = ["perplexity", "-m", model, "-t", tools.threads, "--no-warmup"]
    # llama-perplexity would score any carriage returns, which bitmill drops.
    text = tools.work / "wiki-lf.txt"
    text.write_bytes((options.data / "wiki.test.raw").read_bytes().replace(b"\r\n", b"\n"))
    scored: list[Argument] = ["eval", model, "--text", text, "--chunks", options.chunks]

    def row(name: str, value: float, seconds: float, ours: float, done: Run) -> None:
        table.row(name, f"{value:.5g}", f"{ours:.5g}", *race(seconds, done.seconds))

    theirs = tools.llama(*map(str, peer), "-c", "512", "-f", text, "--chunks", options.chunks)
    done = tools.bitmill(*scored)
    perplexity = float(re.findall(r"\[\d+\]([\d.]+)", theirs.output)[-1])
    row("Perplexity", perplexity, theirs.seconds, done.json()["perplexity"], done)

    started = time.perf_counter()
    judge = Judge(tools, options.model, text, options.chunks)
    kl = judge.divergence(model)["kl"]
    seconds = time.perf_counter() - started
    judge.base.unlink()
    done = tools.bitmill(*scored, "--against", original)
    row("KL, both sides", kl, seconds, done.json()["kl"], done)

    subset = make_subset(options, "hellaswag")
    count: list[Argument] = ["--hellaswag-tasks", options.items]
    theirs = tools.llama(*map(str, peer), "--hellaswag", "-f", subset.path, *count)
    score = float(re.findall(r"^\d+\t([\d.]+)%", theirs.output, re.MULTILINE)[-1]) / 100
    done, _ = subset.run_bitmill(tools, model)
    ours = done.json()["tasks"]["hellaswag"]["score_per_token"]
    row("HellaSwag", score, theirs.seconds, ours, done)


def main() -> None:
    parts = {part.__name__: part for part in (agreement, speed, llama)}
    parser = make_parser(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--model", choices=MODELS, default="360M")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--items", type=int, default=100)
    parser.add_argument("--batch", type=int, default=8, help="lm-eval's batch size")
    parser.add_argument("--quantized", type=Path, help="the file for llama-perplexity")
    parser.add_argument("--chunks", type=int, default=12)
    options = parser.parse_args()
    if options.part == "llama" and options.quantized is None:
        parser.error("llama needs --quantized")
    parts[options.part](Tools(options), options)


if __name__ == "__main__":
    main()
