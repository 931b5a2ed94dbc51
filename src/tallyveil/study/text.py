"""Users' text files."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from tallyveil.errors import InputError

LONGEST_VALUE = 2**20  # characters


def read_text(path: Path) -> str:
    return "".join(read_pieces(path, -1))


def read_pieces(path: Path, size: int) -> Iterator[str]:
    """A UTF-8 file, gzipped or not, in whole lines of about `size` characters together, with uniform line ends.

    No piece ends between a pair of quotation marks.
    """
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            while piece := file.read(size) + file.readline():
                quotes, rest, length = piece.count('"'), [], 0
                while quotes % 2 and length < LONGEST_VALUE and (line := file.readline()):
                    rest.append(line)
                    quotes, length = quotes + line.count('"'), length + len(line)
                yield piece + "".join(rest)
    except UnicodeDecodeError:
        with opener(path, "rt", encoding="utf-8", errors="replace") as file:
            number = next(number for number, line in enumerate(file, 1) if "\ufffd" in line)
        raise InputError(f"{path.name}, line {number}: the text is not UTF-8. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
