"""The bitmill command."""

import os
import signal
import sys

from bitmill import _core


def main() -> None:
    # Python's own handlers would wait for the command to end.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    sys.exit(_core.run_program([os.fsencode(word) for word in sys.argv]))


if __name__ == "__main__":
    main()
