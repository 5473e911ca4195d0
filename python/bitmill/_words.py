"""Turns keyword arguments into a command line."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bitmill._core import UsageError

SWITCHES = {"chat", "dry_run", "fold", "force", "no_check", "raw", "rotate", "tensors"}


def as_word(value: object) -> bytes:
    word = os.fsencode(value if isinstance(value, os.PathLike | bytes) else str(value))
    if b"\0" in word:
        raise UsageError(f"{value!r} has a null character in it")
    return word


def is_single(value: object) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def as_words(options: Mapping[str, Any]) -> list[bytes]:
    words = []
    for name, value in options.items():
        flag = as_word("--" + name.replace("_", "-"))
        if isinstance(value, bool) and name not in SWITCHES:
            # A mistyped switch that is off would otherwise pass unseen.
            raise UsageError(f"{name} is not an option that is true or false")
        if isinstance(value, bool) or value is None:
            words += [flag] if value else []
        elif isinstance(value, Mapping):
            for key, item in value.items():
                words += [flag, as_word(key) + b"=" + as_word(item)]
        else:
            for item in [value] if is_single(value) else value:
                words += [flag, as_word(item)]
    return words


def as_files(name: str, given: Iterable[Any], folder: Path) -> Iterator[Path]:
    """The files among the items, and new ones in `folder` that hold the rest."""
    items = [given] if isinstance(given, Mapping) else list(given)
    if not items:
        raise UsageError(f"{name} is empty")
    if all(isinstance(item, Mapping) and ("role" in item or "from" in item) for item in items):
        items = [items]
    records: dict[str, list[Any]] = {"texts": [], "chats": []}
    for item in items:
        if isinstance(item, os.PathLike):
            yield Path(item)
        elif isinstance(item, str):
            records["texts"].append({"text": item})
        elif isinstance(item, Mapping):
            key = next((key for key in ("messages", "conversations") if key in item), "text")
            if key not in item:
                raise UsageError(f'{name} has a row without "text", "messages" or "conversations"')
            records["texts" if key == "text" else "chats"].append({key: item[key]})
        else:
            records["chats"].append({"messages": list(item)})
    if records["texts"] and all(looks_like_file(record["text"]) for record in records["texts"]):
        raise UsageError(f"strings in a list for {name} are texts; give files as pathlib.Path")
    for kind, rows in records.items():
        if rows:
            path = folder / f"{kind}.jsonl"
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
            yield path


def looks_like_file(text: str) -> bool:
    is_name = len(text.split()) == 1 and text.endswith((".txt", ".jsonl"))
    return is_name or os.path.isfile(text)  # noqa: PTH113 (Path.is_file raises on a long text)
