"""Loads a bitstream with openFPGALoader."""

import gzip
import re
import tempfile
import zlib
from pathlib import Path

from trinet.core.errors import CheckError, InputError, LinkError
from trinet.core.text import quoted
from trinet_rtl.toolchains.manifest import Loading
from trinet_rtl.toolchains.tools import find, run_program

LOAD_SECONDS = 900
# It exits with 0 after each of these: a Xilinx chip's DONE pin, an iCE40's CDONE pin, and a Gowin chip's checks.
_FAILED = re.compile(r"^.*\b(?:done 0|Fail|FAIL)\b.*$", re.MULTILINE)
# And after these, which leave the old bitstream or a part of it in the flash.
_NOT_WRITTEN = re.compile(r"^.*(?:protection is set|flash overflow|Can't program|Verification failed).*$", re.MULTILINE)


def flash(bitstream: Path, loading: Loading, cable: str | None, permanent: bool = False) -> None:
    """Into the chip's RAM, which a power cycle clears, unless `permanent`."""
    if loading.needs_cable and not cable:
        raise InputError("name the JTAG adapter with --cable, such as digilent_hs2 or ft232")
    if not (permanent or loading.loads_ram):
        raise InputError("this board is loaded through its flash, which replaces what is there; pass --write-flash")
    loader = find(["openFPGALoader"], "version 1.0.0 or later knows every board")
    command = [loader, "-b", loading.name, *(["-c", cable] if cable else []), *["-f", "--verify"] * permanent]
    with tempfile.TemporaryDirectory() as folder:
        try:
            status, printed = run_program([*command, str(_unpacked(bitstream, Path(folder)))], None, LOAD_SECONDS)
        except CheckError as error:
            raise LinkError(str(error)) from None
    if status:
        said = quoted(" ".join(printed.strip().splitlines()[-3:]), 200)
        raise LinkError(f"openFPGALoader stopped with status {status}: {said}; check the cable, and its version")
    if failed := _NOT_WRITTEN.search(printed):
        raise LinkError(f"the flash was not written: openFPGALoader says {quoted(failed[0])}")
    if failed := _FAILED.search(printed):
        raise LinkError(f"the chip did not start: openFPGALoader says {quoted(failed[0])}")
    if loading.prints_done and not permanent and not re.search(r"\bdone 1\b", printed):
        raise LinkError("openFPGALoader did not say that the chip started; version 1.0.0 or later does")


def _unpacked(bitstream: Path, folder: Path) -> Path:
    """Not every build of the loader has zlib."""
    if bitstream.suffix != ".gz":
        return bitstream.absolute()
    try:
        (folder / bitstream.stem).write_bytes(gzip.decompress(bitstream.read_bytes()))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{bitstream} is damaged: {error}") from None
    return folder / bitstream.stem
