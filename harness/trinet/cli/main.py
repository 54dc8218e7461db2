"""The `trinet` program. Each subcommand is a module here with `add_arguments(parser)` and `main(args)`."""

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from trinet import __version__
from trinet.cli.text import warn
from trinet.errors import InputError, TrinetError
from trinet.printable import printable

INTERRUPTED = 130
COMMANDS = {
    "run": "send a model's dot products to a node, and verify every receipt",
    "generate": "continue a prompt, with every matrix product verified",
    "score": "measure a text's bits per byte and perplexity, with every matrix product verified",
    "audit": "check a log, with no node and no trust in whoever wrote it",
    "report": "audit a log, and write the verdict as one HTML page",
    "proof": "make or check the proof that one record is in a log",
    "compile": "round a float model to the fewest planes that keep a contract, and certify it",
    "certificate": "check or revoke a compiled model's certificate, or test new text for drift",
    "node": "serve a virtual or simulated node on a pty or a socket",
    "keygen": "write a new key file",
    "ports": "list the serial ports that may be boards, without writing to any",
    "linktest": "sweep baud rates and windows on a port",
    "conform": "test a node against version 1 of the protocol",
    "bitstream": "build a bitstream for the AX7203 with openXC7",
    "flash": "load a bitstream with openFPGALoader",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Its messages quote what was typed, and `--setkey KEY` is an easy slip."""
        super().error(printable(re.sub(r"(?i)\b(0x)?[0-9a-f]{32}\b", "(a key, which belongs in a file)", message)))


def main(argv: Sequence[str] | None = None) -> int:
    _prepare_process()
    status = 0
    try:
        status = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
        return status
    except TrinetError as error:
        return _complain(str(error), error.exit_status)
    except BrokenPipeError:
        return status or INTERRUPTED
    except OSError as error:
        return _complain(str(error), status or InputError.exit_status)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and str(error) != "can't start new thread":
            raise
        return _complain("out of memory; docs/figures.md says what each job needs", InputError.exit_status)
    except KeyboardInterrupt:
        return _complain("interrupted", INTERRUPTED)
    finally:
        _abandon_unwritable_streams()


def run() -> int:
    """The `trinet-run` program."""
    return main(["run", *sys.argv[1:]])


def _dispatch(argv: Sequence[str]) -> int:
    parser = _Parser("trinet", description="Ternary neural-network arithmetic on an FPGA, with every answer checked.")
    parser.add_argument("--version", action="version", version=f"trinet {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        # Only the chosen command is imported, which keeps start-up short.
        if name in argv[:1]:
            module = import_module(f"trinet.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    args = parser.parse_args(argv)
    return int(args.main(args))


def _abandon_unwritable_streams() -> None:
    """Python flushes them again as it exits, and would then exit with 120."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _prepare_process() -> None:
    for name in "stdin", "stdout", "stderr":
        if getattr(sys, name) is None:  # closed by whoever started us
            setattr(sys, name, open(os.devnull, "r+", encoding="utf-8"))  # noqa: PTH123, SIM115
    # A name can hold characters that the encoding lacks. With a buffer, a verdict is known before its printing fails.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", write_through=False)
    # OpenBLAS's idle threads otherwise spin for a tenth of a second after each product, and as NumPy is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    # Stop as for Ctrl-C, so that logs are closed and simulators' folders removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _complain(message: str, status: int) -> int:
    warn(message)
    return status
