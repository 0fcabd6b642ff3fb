"""The `knok-run` command."""

import signal
import sys

from knok_run import _native


def main() -> None:
    """Runs the command line of this process, and exits."""
    # Python's handler would wait for the command to return.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_command(["knok-run", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
