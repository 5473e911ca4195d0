"""Runs a job on a thread of its own, so that the caller's can show progress and take Ctrl-C."""

import queue
import sys
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from bitmill import _core
from bitmill.options import Progress

Result = TypeVar("Result")


class Display:
    """Progress on one line that is redrawn, and notices, on stderr."""

    def __init__(self, progress: Progress | None) -> None:
        if progress is None:
            progress = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self.progress = progress
        self.width = 0

    def show(self, kind: str, text: str, fraction: float, seconds: float) -> None:
        text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
        left = 0.0 if kind == "finished" else seconds if seconds >= 0 else None
        if kind == "notice":
            self.draw(f"note: {text}", stays=True)
        elif callable(self.progress):
            self.progress(text, fraction, left)
        elif self.progress and kind == "finished":
            self.draw(f"{text}: done in {seconds:.1f} s", stays=True)
        elif self.progress:
            rest = "" if left is None else f", {left // 60:.0f}:{left % 60 // 1:02.0f} left"
            self.draw(f"{text}: {fraction:.0%}{rest}", stays=False)

    def draw(self, line: str, *, stays: bool) -> None:
        start = "\r" if self.width else ""
        print(start + line.ljust(self.width), end="\n" * stays, file=sys.stderr, flush=True)
        self.width = 0 if stays else max(self.width, len(line))

    def close(self) -> None:
        if self.width:
            print(file=sys.stderr)


def follow(
    job: Callable[[_core.Relay], Result], progress: Progress | None
) -> Generator[bytes, None, Result]:
    """Yields the text that the job writes. However this is left, the job has ended by then."""
    events: queue.SimpleQueue[tuple[str, Any, float, float]] = queue.SimpleQueue()
    relay = _core.Relay(events.put)
    display = Display(progress)

    def work() -> None:
        try:
            events.put(("result", job(relay), 0, 0))
        except Exception as error:
            events.put(("error", error, 0, 0))

    worker = threading.Thread(target=work, name="bitmill")
    worker.start()
    try:
        while True:
            try:
                # A signal that lands on another thread does not end the wait.
                kind, value, fraction, seconds = events.get(timeout=0.1)
            except queue.Empty:
                continue
            if kind == "result":
                result: Result = value
                return result
            if kind == "error":
                raise value
            if kind == "text":
                yield value
            else:
                display.show(kind, value.decode(errors="replace"), fraction, seconds)
    finally:
        relay.stop()
        worker.join()
        display.close()


def finish(steps: Generator[Any, None, Result]) -> Result:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: Result = end.value
            return result
