"""The `qlower` command, which is the Rust program itself."""

import signal
import sys

from . import _native
from ._hub import Hub


def main() -> int:
    # Python's own handler would wait for the command to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["qlower", *sys.argv[1:]], Hub())


if __name__ == "__main__":
    sys.exit(main())
