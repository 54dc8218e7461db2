"""The `trinet` program."""

import argparse
import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from trinet import __version__
from trinet.cli.display import warn
from trinet.cli.ending import ENDING
from trinet.core.errors import InputError, TrinetError
from trinet.core.text import is_typed_key, printable, without_keys

INTERRUPTED = 130
OUT_OF_MEMORY = "out of memory; docs/figures.md says what each job needs"
COMMANDS = {
    "run": "send a model's dot products to a node, and verify every receipt",
    "generate": "continue a prompt, with every matrix product verified",
    "score": "measure a text's bits per byte and perplexity, with every matrix product verified",
    "chat": "talk to a model, with every matrix product verified",
    "serve": "answer OpenAI's API, with a signed statement in every reply",
    "estimate": "say which builds hold a model, and what a load and a token would take",
    "audit": "check a log or a statement, with no node and no trust in whoever wrote it",
    "report": "audit a log or a statement, and write the verdict as one HTML page",
    "proof": "make or check the proof that one record is in a log",
    "compile": "round a float model to the fewest planes that keep a contract, and certify it",
    "certificate": "check or revoke a compiled model's certificate, or test new text for drift",
    "node": "serve a virtual or simulated node on a pty or a socket",
    "keygen": "write a new key file",
    "ports": "list the serial ports that may be boards, without writing to any",
    "info": "show what a node is, and the state of its Ethernet port",
    "linktest": "try baud rates and windows on a port",
    "conform": "test a node against the protocol, clause by clause",
    "bitstream": "build a bitstream for a board",
    "export": "write the node as Verilog, for a design of your own",
    "flash": "load a bitstream with openFPGALoader",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Its messages quote what was typed, and `--setkey KEY` is an easy slip."""
        super().error(printable(without_keys(message)))


def main(arguments: Sequence[str]) -> int:
    _prepare_process()
    ENDING.reset()
    try:
        status = ENDING.settle(_dispatch(arguments))
        sys.stdout.flush()
        return status
    except TrinetError as error:
        return _complain(_without_typed_keys(str(error), arguments), error.exit_status)
    except BrokenPipeError:
        return _complain(None, INTERRUPTED)
    except OSError as error:
        message = OUT_OF_MEMORY if _lacks_memory(error) else _without_typed_keys(str(error), arguments)
        return _complain(message, InputError.exit_status)
    except (MemoryError, RuntimeError, ImportError) as error:
        if not _lacks_memory(error):
            raise
        return _complain(OUT_OF_MEMORY, InputError.exit_status)
    except KeyboardInterrupt:
        return _complain("interrupted", INTERRUPTED)
    finally:
        _abandon_unwritable_streams()


def program(*command: str) -> NoReturn:
    """The `trinet` program."""
    status = main([*command, *sys.argv[1:]])
    if status and threading.active_count() > 1:
        # Python would wait for threads whose work nobody wants any more.
        os._exit(status)
    sys.exit(status)


def run() -> NoReturn:
    """The `trinet-run` program."""
    program("run")


def _dispatch(argv: Sequence[str]) -> int:
    parser = _Parser("trinet", description="Ternary neural-network arithmetic on an FPGA, with every answer checked.")
    parser.add_argument("--version", action="version", version=f"trinet {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        # Only the chosen command is imported, which keeps start-up short.
        if name in argv[:1]:
            module = import_module(f"trinet.cli.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    args = parser.parse_args(argv)
    return int(args.main(args))


def _lacks_memory(error: BaseException | None) -> bool:
    """Also in Python's words for a thread, and in the loader's for a library."""
    if error is None or isinstance(error, MemoryError):
        return error is not None
    signs = "can't start new thread", "failed to map segment", "cannot map zero-fill", os.strerror(errno.ENOMEM)
    return any(sign in str(error) for sign in signs) or _lacks_memory(error.__context__)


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
    # A name can hold characters that the encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # OpenBLAS's idle threads otherwise spin for a tenth of a second after each product, and as NumPy is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    # Stop as for Ctrl-C, so that logs are closed and simulators' folders removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _complain(message: str | None, status: int) -> int:
    for line in filter(None, (ENDING.unreported, message)):
        warn(line)
    return ENDING.status or status


def _without_typed_keys(message: str, arguments: Sequence[str]) -> str:
    for argument in arguments:
        if is_typed_key(value := argument.partition("=")[2] if argument.startswith("--") else argument):
            message = message.replace(value, without_keys(value))
    return message
