"""Text files: reading any encoding, and writing CSV."""

import csv
import io
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from workbench._util import files
from workbench.errors import WorkbenchError, brief

_MOST_WORDS = 200_000  # how many words are searched for letters outside ASCII


def read_text(path: Path, guesses: list[str] | None = None) -> str:
    return decoded(files.read_bytes(path), path, guesses)


def decoded(data: bytes, path: object, guesses: list[str] | None = None, *, is_from_dos: bool = False) -> str:
    """Decode text of any encoding and with any line ends. A guess at an encoding is added to `guesses`.

    `is_from_dos` also allows the code pages that Windows still uses for the names in a zip.
    """
    sample = _non_ascii_words(data)
    encoding = _encoding_of(sample, is_from_dos)
    advice = "Save it as plain text or CSV, in UTF-8."
    if encoding is None:
        raise WorkbenchError(f"{path} is not a text file. {advice}")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise WorkbenchError(f"{path} seems to be in {encoding}, but line {line:,} is not. {advice}") from error
    if re.search("[\0-\x08]", text):
        raise WorkbenchError(f"{path} is not a text file. {advice}")
    if guesses is not None and not encoding.lower().startswith("utf"):
        example = sample.split()[0].decode(encoding, "replace")
        guess = (
            f"{path} is read with the encoding {encoding}, which gives {brief(example)}. If that is wrong, save it in "
            "UTF-8."
        )
        if guess not in guesses:
            guesses.append(guess)
    text = text.removeprefix("\ufeff").rstrip("\x1a")  # a byte order mark, and DOS's mark for the end of a file
    return re.sub("\r+\n|\r", "\n", text)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Write CSV that is safe in a spreadsheet: no cell turns into a formula, or into the start of another row."""
    lines = []
    for row in rows:
        line = io.StringIO()
        # The writer quotes a cell with a \r only if that is part of its line end. So it gets \r\n, which is replaced.
        csv.writer(line, lineterminator="\r\n").writerow(map(_without_formula, row))
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def _without_formula(cell: object) -> object:
    could_be_formula = isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell)
    return f"'{cell}" if could_be_formula else cell


@lru_cache(1)  # every ASCII file gives the same empty sample, and there may be one for each image
def _encoding_of(sample: bytes, is_from_dos: bool) -> str | None:
    import chardet

    era = chardet.EncodingEra.ALL if is_from_dos else chardet.EncodingEra.MODERN_WEB
    return chardet.detect(sample, encoding_era=era, prefer_superset=True)["encoding"]


def _non_ascii_words(data: bytes) -> bytes:
    """Return the words that are not ASCII. Among a table's many file names, chardet would overlook them."""
    if b"\0" in data:  # UTF-16, in which ASCII's separators are not whole characters
        return data
    first = None if data.isascii() else re.search(rb"[\x80-\xff]", data)
    if first is None:
        return b""
    start = max(0, first.start() - 100)  # before the word that has this letter
    words = re.split(rb'[\s,;/"]', data[start:], maxsplit=_MOST_WORDS)[:_MOST_WORDS]
    return b" ".join(dict.fromkeys(word for word in words if not word.isascii()))
