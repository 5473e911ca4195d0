"""The keyword arguments. Each is the command line's option, with `_` for `-`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, TypedDict

Location = str | os.PathLike[str]
Size = int | str  # Bytes, or with a unit, such as "3.5GB".
Conversation = Sequence[Mapping[str, object]]  # Each message has a role and content.
# One file; or files as Path objects, texts, the messages of one conversation, or conversations.
Texts = Location | Iterable[Location | Mapping[str, object] | Conversation]
# Whether to show progress, or a function of the task, its fraction done and the seconds left.
Progress = bool | Callable[[str, float, float | None], None]


class Shared(TypedDict, total=False):
    threads: int | None
    device: Literal["cpu", "cuda"]
    revision: str | None
    override_kv: str | Sequence[str] | Mapping[str, str]
    lora: Location | None
    progress: Progress


class Templated(Shared, total=False):
    chat_template: Location | None


class Calibrating(Shared, total=False):
    calibration: Texts | None
    tokens: int | None
    ctx: int | None


class Convert(Templated, total=False):
    split_size: Size | None
    force: bool


class Quantize(Convert, Calibrating, total=False):
    output: Location | None
    size: Size | None
    bpw: float | None
    bits: int | None
    group_size: int | None
    recipe: Location | None
    effort: Literal["none", "fast", "default", "best"] | None
    method: str | None
    imatrix: Location | None
    mix: Literal["auto", "stock"]
    tensor_type: str | Sequence[str] | Mapping[str, str]
    fold: bool
    rotate: bool
    memory: Size | None
    dry_run: bool
    no_check: bool
    max_kl: float | None
    card: Location | None
    modelfile: Location | None


class Evaluate(Shared, total=False):
    against: Location | None
    text: Texts | None
    ctx: int | None
    chunks: int | None
    max_kl: float | None
    task: str | Sequence[str] | Mapping[str, Location]
    limit: int | None
    shots: int | None
    max_tokens: int | None
    chat: bool
    samples: Location | None
    report: Location | Sequence[Location] | None
    resume: Location | None
    force: bool


class Imatrix(Calibrating, total=False):
    merge: Location | Sequence[Location]
    force: bool


class Bench(Shared, total=False):
    to: str | None
    n_prompt: int | Sequence[int]
    n_gen: int | Sequence[int]
    depth: int
    repetitions: int


class Generate(TypedDict, total=False):
    system: str | None
    raw: bool
    max_tokens: int | None
    ctx: int | None
    stop: str | Sequence[str]
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    repeat_last_n: int
    seed: int | None
