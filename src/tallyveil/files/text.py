"""Read users' text files, detecting their encoding."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

import chardet

from tallyveil.errors import InputError

LONGEST_VALUE = 2**20  # characters
# A few accented letters cannot identify a legacy code page, so Windows-1252 is the only one that is tried.
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def read_text(path: Path) -> str:
    return "".join(read_pieces(path, -1))


def read_pieces(path: Path, size: int) -> Iterator[str]:
    """Yield a text file, gzipped or not, in pieces of about `size` bytes, with line ends normalised.

    Each piece holds whole lines, and none ends inside a quoted value.
    """
    held = ""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            for text, is_last in _decoded(file, size, path.name):
                held += text
                if end := len(held) if is_last else _end_of_rows(held):
                    piece, held = held[:end], held[end:]
                    yield piece
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _decoded(file: gzip.GzipFile | io.BufferedReader, size: int, name: str) -> Iterator[tuple[str, bool]]:
    """Yield each block's text, and whether it is the last. The first block that is not ASCII fixes the encoding."""
    encoding: str | None = "ascii"
    line_ends, line = io.IncrementalNewlineDecoder(None, translate=True), 1
    while block := file.read(size) + file.readline(LONGEST_VALUE):
        following = file.peek(1)
        if encoding == "ascii":
            # The bytes beyond `max_bytes` tell chardet that the block may end in the middle of a letter.
            encoding = chardet.detect(
                block + following, max_bytes=len(block), include_encodings=ENCODINGS, no_match_encoding=None
            )["encoding"]
            if encoding is None:
                raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = line_ends.decode(decoder.decode(block, not following), not following)
        except UnicodeDecodeError as error:
            line += error.object[: error.start].count(b"\n")
            raise InputError(
                f"{name}, line {line}: the text is not {encoding}, as the rest is. Save it as UTF-8."
            ) from None
        line += text.count("\n") if following else 0
        yield text, not following


def _end_of_rows(text: str) -> int:
    """Find the last line end outside quotation marks. An unclosed quotation is left for the parser to report."""
    last = end = text.rfind("\n") + 1
    quotes = text.count('"', 0, end)
    while quotes % 2 and last - end < LONGEST_VALUE:
        start = text.rfind("\n", 0, end - 1) + 1
        quotes, end = quotes - text.count('"', start, end), start
    return last if quotes % 2 else end
