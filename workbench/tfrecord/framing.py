"""The TFRecord container: length, checksum of the length, data, checksum of the data."""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from workbench.errors import CorruptImage

HEADER, FOOTER = 12, 4  # bytes around each record's data
MAX_RECORD = 1 << 30  # bytes. A longer record is refused before any of it is read

# Where a header may start: a length under 2³², then a checksum that is not zero.
_MAYBE_HEADER = re.compile(rb"(?<=.{4})\0{4}(?!\0{4})", re.DOTALL)
_WINDOW = 1 << 20


@dataclass(frozen=True)
class Damage:
    """A fault in a record file. `record` counts from 0 within the file; None means the whole file."""

    path: Path
    record: int | None
    offset: int | None
    reason: str

    def __str__(self) -> str:
        record = "" if self.record is None else f", record {self.record:,}"
        offset = "" if self.offset is None else f", byte {self.offset:,}"
        return f"{self.path}{record}{offset}: {self.reason}"


class Frame(NamedTuple):
    """A stretch of a file: one valid record, or a fault with its reason."""

    offset: int
    length: int
    fault: str | None = None


def frame(data: bytes) -> bytes:
    return b"".join(frame_parts(data))


def frame_parts(data: bytes) -> tuple[bytes, bytes, bytes]:
    """A frame that is yet to be joined, which saves a copy where many are."""
    return _header(len(data)), data, _checksum(data)


class Templates:
    """Frames many records with no Python between them. Each is `size` bytes of its own, inside one pair of `around`."""

    def __init__(self, around: Sequence[Sequence[bytes]], size: int) -> None:
        heads = [_header(len(before) + size + len(after)) + before for before, after in around]
        self._heads = np.array(heads, object)
        self._tails = np.array([after for _, after in around], object)
        self._head_sums = np.array([google_crc32c.value(before) for before, _ in around], object)
        self.lengths = np.array([HEADER + len(before) + size + len(after) + FOOTER for before, after in around])

    def filled(self, numbers: NDArray, contents: list[bytes]) -> bytes:
        """The frames, end to end. `numbers` picks a template for each content."""
        tails = self._tails[numbers].tolist()
        sums = map(google_crc32c.extend, map(google_crc32c.extend, self._head_sums[numbers].tolist(), contents), tails)
        pieces = [b""] * (4 * len(contents))
        pieces[0::4], pieces[1::4], pieces[2::4] = self._heads[numbers].tolist(), contents, tails
        pieces[3::4] = _masked(np.fromiter(sums, np.uint32, len(contents))).astype("<u4").view("V4").tolist()
        return b"".join(pieces)


def data_length(header: bytes) -> int | None:
    """The length that a header states, or None if it is no header."""
    return int.from_bytes(header[:8], "little") if header[8:HEADER] == _checksum(header[:8]) else None


def unframe(framed: bytes) -> bytes | None:
    """The data of one whole frame, or None if it is damaged."""
    data = framed[HEADER:-FOOTER]
    return data if data_length(framed) == len(data) and framed[-FOOTER:] == _checksum(data) else None


def first_record(file: BinaryIO) -> bytes:
    header = file.read(HEADER)
    data = unframe(header + file.read(min(data_length(header) or 0, MAX_RECORD) + FOOTER))
    if data is None:
        raise CorruptImage("the first record's checksum is wrong")
    return data


def scan(file: BinaryIO) -> Iterator[Frame]:
    """Check a file from start to end, finding the next record again after each fault."""
    size, offset = file.seek(0, 2), 0
    file.seek(0)
    while offset < size:
        header = file.read(HEADER)
        length, left = data_length(header), size - offset - HEADER - FOOTER
        if len(header) < HEADER:
            fault = f"the file ends inside a record's header, with {len(header)} stray bytes"
        elif length is None:
            fault = "the checksum of the record's length is wrong"
        elif length > MAX_RECORD:
            fault = f"the record claims {length:,} bytes, past the limit of {MAX_RECORD:,}"
        elif length > left:
            fault = f"the file ends inside the record, {length - left:,} bytes short"
        elif _checksum(file.read(length)) != file.read(FOOTER):
            fault = "the checksum of the record's data is wrong"
        else:
            yield Frame(offset, HEADER + length + FOOTER)
            offset += HEADER + length + FOOTER
            continue
        # Search from here, not from where the record should end: bytes may be missing from it.
        end = next_header(file, offset + 1, size)
        yield Frame(offset, end - offset, fault)
        offset = file.seek(end)


def next_header(file: BinaryIO, start: int, end: int) -> int:
    """The offset of the first valid header from `start`, or else `end`."""
    for base in range(start, end, _WINDOW):
        file.seek(base)
        window, at = file.read(_WINDOW + HEADER), 0
        while match := _MAYBE_HEADER.search(window, at):
            if data_length(window[match.start() - 4 : match.end() + 4]) is not None:
                return base + match.start() - 4
            at = match.start() + 1
    return end


@lru_cache(64)  # raw pixels give many records of one length
def _header(length: int) -> bytes:
    stated = struct.pack("<Q", length)
    return stated + _checksum(stated)


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", _masked(google_crc32c.value(data)))


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
