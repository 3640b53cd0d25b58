"""The `mpgraph` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from mpgraph import __version__

COMMANDS = {
    "train": "train a node classifier on a citation graph or on your own files",
    "predict": "apply a saved model to new files",
    "partition": "divide a graph into parts, to train on several ranks",
    "bench": "time the reduction kernels",
    "cache": "show or clear the cache of compiled kernels",
}
BAD_INPUT = 2
INTERRUPTED = 130
USER_ERRORS = (ValueError, OSError, FloatingPointError, MemoryError, ImportError)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Class names in any script must not crash a console that cannot show them.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        status = args.run(args)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        print("mpgraph: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as after `| head`; Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except USER_ERRORS as error:
        print(f"mpgraph: error: {explain(error)}", file=sys.stderr)
        return BAD_INPUT


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="mpgraph", description="Message passing on graphs, in fused kernels.")
    parser.add_argument("--version", action="version", version=f"mpgraph {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose.capitalize() + ".")
        if name in argv[:1]:  # Start-up pays for the imports of one command only.
            module = importlib.import_module(f"mpgraph.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(argv or ["--help"])


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    return str(error)
