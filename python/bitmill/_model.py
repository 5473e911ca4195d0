"""Generation."""

import codecs
from collections.abc import Generator
from contextlib import closing
from typing import Unpack

from bitmill import _core, options
from bitmill._running import finish, follow
from bitmill._words import as_word, as_words
from bitmill.options import Conversation, Location


class Reply(str):
    """The text that a model wrote."""

    ids: list[int]
    end: str  # "stop", "length" or "context".
    prompt_tokens: int  # Those that had to be run.
    prompt_seconds: float
    generation_seconds: float


def as_turns(prompt: str | Conversation) -> list[tuple[bytes, bytes]]:
    if isinstance(prompt, str):
        return [(b"", prompt.encode())]
    turns = []
    for message in prompt:
        role, content = message.get("role"), message.get("content")
        if not (role and isinstance(role, str) and isinstance(content, str)):
            raise _core.UsageError("each message needs a role and content, both strings")
        turns.append((role.encode(), content.encode()))
    return turns


class Model:
    """A model held in memory. What a prompt shares with the last text is not run again."""

    def __init__(self, loaded: _core.Model) -> None:
        self._loaded = loaded

    def generate(self, prompt: str | Conversation, **given: Unpack[options.Generate]) -> Reply:
        """Answers a message or a conversation; with `raw` or no chat template, continues a text."""
        return finish(self.stream(prompt, **given))

    def stream(
        self, prompt: str | Conversation, **given: Unpack[options.Generate]
    ) -> Generator[str, None, Reply]:
        """Likewise, a piece at a time. Closing it stops the model."""
        turns, words = as_turns(prompt), as_words(given)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        pieces = []
        facts = None
        job = follow(lambda relay: self._loaded.generate(turns, words, relay), progress=False)
        with closing(job):
            while facts is None:
                try:
                    piece = decoder.decode(next(job))
                except StopIteration as end:
                    piece, facts = decoder.decode(b"", final=True), end.value
                if piece:
                    pieces.append(piece)
                    yield piece
        reply = Reply("".join(pieces))
        reply.ids, reply.end, reply.prompt_tokens = facts[:3]
        reply.prompt_seconds, reply.generation_seconds = facts[3:]
        return reply


def load(model: Location, **given: Unpack[options.Templated]) -> Model:
    """Loads a name on the hub, a folder or a GGUF file."""
    if unknown := given.keys() - options.Templated.__optional_keys__:
        raise _core.UsageError(f"load does not take {', '.join(sorted(unknown))}; generate may")
    progress = given.pop("progress", None)
    name, words = as_word(model), as_words(given)
    return Model(finish(follow(lambda relay: _core.load(name, words, relay), progress)))
