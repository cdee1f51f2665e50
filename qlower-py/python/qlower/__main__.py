"""The `qlower` command, which is the Rust program itself."""

import signal
import sys
from contextlib import closing

from . import _native
from ._hub import Hub


def main() -> int:
    # Python's own handler would wait for the command to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with closing(Hub()) as hub:
        return _native.command(["qlower", *sys.argv[1:]], hub)


if __name__ == "__main__":
    sys.exit(main())
