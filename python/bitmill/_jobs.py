"""The commands. Each returns what its --json prints."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, overload

from bitmill import _core, options
from bitmill._running import finish, follow
from bitmill._words import as_files, as_word, as_words, is_single
from bitmill.options import Conversation, Location

Result = dict[str, Any]


def run(command: str, operands: Sequence[object], given: Mapping[str, Any]) -> Any:
    named = dict(given)
    progress = named.pop("progress", None)
    with tempfile.TemporaryDirectory(prefix="bitmill-") as folder:
        for name in ("calibration", "text"):
            if not is_single(named.get(name)):
                named[name] = list(as_files(name, named[name], Path(folder)))
        words = [as_word(command), *as_words(named), b"--", *map(as_word, operands)]
        return json.loads(finish(follow(lambda relay: _core.run_job(words, relay), progress)))


def like(asked: object, result: Any) -> Any:
    """A list for a list, even of one."""
    return result if is_single(asked) or isinstance(result, list) else [result]


@overload
def quantize(
    model: Location, to: str | None = None, **given: Unpack[options.Quantize]
) -> Result: ...
@overload
def quantize(model: Location, to: list[str], **given: Unpack[options.Quantize]) -> list[Result]: ...
def quantize(
    model: Location, to: str | list[str] | None = None, **given: Unpack[options.Quantize]
) -> Result | list[Result]:
    """Makes a smaller model, and says what it lost: `output`, `bytes`, `kl`, `top1` and more."""
    if to == []:
        raise _core.UsageError("no target is named")
    result: Result | list[Result] = like(to, run("quantize", [model], {"to": to, **given}))
    return result


def convert(model: Location, to: str, output: Location, **given: Unpack[options.Convert]) -> Result:
    """Changes the container and keeps the values."""
    return dict(run("convert", [model], {"to": to, "output": output, **given}))


@overload
def evaluate(model: Location, **given: Unpack[options.Evaluate]) -> Result: ...
@overload
def evaluate(model: list[Location], **given: Unpack[options.Evaluate]) -> list[Result]: ...
def evaluate(
    model: Location | list[Location], **given: Unpack[options.Evaluate]
) -> Result | list[Result]:
    """Measures `perplexity`, and `kl` and `top1` if `against` names the original."""
    models: Any = [model] if is_single(model) else model
    result: Result | list[Result] = like(model, run("eval", list(models), given))
    return result


def inspect(model: Location, **given: Unpack[options.Shared]) -> Result:
    """Gives the metadata, types and tensors. Raises Error if the model is not sound."""
    return dict(run("inspect", [model], given))


def imatrix(model: Location, output: Location, **given: Unpack[options.Imatrix]) -> Result:
    """Writes an importance matrix for bitmill or llama-quantize."""
    return dict(run("imatrix", [model], {"output": output, **given}))


def bench(model: Location, **given: Unpack[options.Bench]) -> list[Result]:
    """Times prompts and generation."""
    return list(run("bench", [model], given))


def tokenize(
    model: Location, text: str | Conversation, **given: Unpack[options.Templated]
) -> list[int]:
    """The ids of a text, or of messages that have been through the chat template."""
    if isinstance(text, str):
        return list(run("tokenize", [model, text], given)["ids"])
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(list(text), file)
        file.flush()
        return list(run("tokenize", [model], {"chat": file.name, **given})["ids"])
