"""The TFRecord container, plain or compressed. A record is a length, its checksum, the data, and its checksum."""

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench.errors import CorruptImage, WorkbenchError
from workbench.image.codec import is_image

HEADER = 12  # bytes before each record's data
FOOTER = 4  # bytes after it
MAX_RECORD = 1 << 30  # bytes. A longer record is refused before any of it is read

# The fifth byte of what may be a header: a length under 2³², then a checksum that is not zero.
_MAYBE_HEADER = re.compile(rb"(?<=.{4})\0(?=\0{3}(?!\0{4}))", re.DOTALL)
_BLOCK = 1 << 20  # bytes that are searched or unpacked at a time
_SEARCHED = 16 << 20  # bytes searched for a valid record when the first header is corrupt
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull` in its repository",
    b"/annex/objects": "a git-annex pointer, not the data. Run `git annex get` in its repository",
    b"PK\3\4": "a zip archive. Open it with wb.open_dataset, or unpack the records in it",
    b"BZh": "a bzip2 archive. Unpack it first",
    b"\xfd7zXZ": "an xz archive. Unpack it first",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive. Unpack it first",
    b"PAR1": "a Parquet table. Open it with wb.open_dataset",
    b"\x93NUMPY": "a NumPy array. Open it with wb.open_dataset",
    b"\x89HDF": "an HDF5 file. Export its images to class folders and convert those",
    b"<!DOCTYPE": "a web page, perhaps saved instead of the file to download. Download the raw file",
}


@dataclass(frozen=True)
class Damage:
    """A fault in a record file. `records.verify()` returns a list of them.

    Args:
        path: The file.
        record: The record's position in that file, counted from 0, or None for a fault of the whole file.
        offset: Where the fault begins, in bytes, or None. In a compressed file, these are the unpacked bytes.
        reason: What is wrong, in words.

    Example:
        >>> print(wb.Damage("train.tfrecord", 11, 4096, "the checksum is wrong"))
        train.tfrecord, record 11, byte 4,096: the checksum is wrong
    """

    path: Path
    record: int | None
    offset: int | None
    reason: str

    def __str__(self) -> str:
        record = "" if self.record is None else f", record {self.record:,}"
        offset = "" if self.offset is None else f", byte {self.offset:,}"
        return f"{self.path}{record}{offset}: {self.reason}"


class Frame(NamedTuple):
    """A part of a file: one valid record, or a fault with its reason."""

    offset: int
    length: int
    fault: str | None = None


def frame(data: bytes) -> bytes:
    return b"".join(frame_parts(data))


def frame_parts(data: bytes) -> tuple[bytes, bytes, bytes]:
    """Return a frame in three pieces, which saves a copy where many frames are joined at once."""
    return _header(len(data)), data, _checksum(data)


class Templates:
    """Frames many records at once. Each record is `size` bytes between one of the (before, after) pairs in `around`."""

    def __init__(self, around: Sequence[Sequence[bytes]], size: int) -> None:
        heads = [_header(len(before) + size + len(after)) + before for before, after in around]
        self._heads = np.array(heads, object)
        self._tails = np.array([after for _, after in around], object)
        self._head_sums = np.array([google_crc32c.value(before) for before, _ in around], object)
        self.lengths = np.array([HEADER + len(before) + size + len(after) + FOOTER for before, after in around])

    def filled(self, numbers: NDArray, contents: list[bytes]) -> bytes:
        """Return the frames, end to end. `numbers` picks a template for each content."""
        tails = self._tails[numbers].tolist()
        sums_before_tails = map(google_crc32c.extend, self._head_sums[numbers].tolist(), contents)
        sums = map(google_crc32c.extend, sums_before_tails, tails)
        pieces = [b""] * (4 * len(contents))
        pieces[0::4] = self._heads[numbers].tolist()
        pieces[1::4] = contents
        pieces[2::4] = tails
        pieces[3::4] = _masked(np.fromiter(sums, np.uint32, len(contents))).astype("<u4").view("V4").tolist()
        return b"".join(pieces)


def data_length(header: bytes) -> int | None:
    """Return the length that a header states, or None if it is no header."""
    return int.from_bytes(header[:8], "little") if header[8:HEADER] == _checksum(header[:8]) else None


def unframe(framed: bytes) -> bytes | None:
    """Return the data of one complete frame, or None if it is corrupt."""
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
    size = file.seek(0, io.SEEK_END)
    offset = file.seek(0)
    while offset < size:
        header = file.read(HEADER)
        length = data_length(header)
        left = size - offset - HEADER - FOOTER
        if len(header) < HEADER:
            fault = f"the file ends inside a record's header, with {len(header)} extra bytes"
        elif length is None:
            fault = "the checksum of the record's length is wrong"
        elif length > MAX_RECORD:
            fault = f"the record claims {length:,} bytes, which is over the limit of {MAX_RECORD:,}"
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
    """Return the offset of the first valid header from `start`, or else `end`."""
    for base in range(start, end, _BLOCK):
        file.seek(base)
        window = file.read(_BLOCK + HEADER)
        for match in _MAYBE_HEADER.finditer(window):
            offset = match.start() - 4
            if data_length(window[offset : offset + HEADER]) is not None:
                return base + offset
    return end


@lru_cache(64)  # raw pixels give many records of one length
def _header(length: int) -> bytes:
    stated = struct.pack("<Q", length)
    return stated + _checksum(stated)


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", _masked(google_crc32c.value(data)))


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


# Compressed files, and files that hold no records


class NotRecords(WorkbenchError):
    """A file that is something other than TFRecords, or that is too corrupt to tell."""

    what = ""
    is_damaged = False


def is_compressed(path: Path) -> bool:
    """Tell whether a record file is in gzip or zlib. Any other file raises NotRecords."""
    with files.explained(f"read {path}"), files.reader(path, buffered=False) as file:
        head = file.read(512)
        # Test for a record's header first, since its length may begin with the same bytes as gzip.
        if not head or data_length(head) is not None:
            _refuse_tensorboard_log(path, head)
            return False
    with files.explained(f"read {path}"), files.reader(path) as file:
        unpacked, is_broken = _unpacked_start(file) if _has_signature(head) else (b"", path.suffix == ".gz")
        if _has_signature(head) and not (unpacked or is_broken):
            return True
        if next_header(io.BytesIO(unpacked), 0, len(unpacked)) < len(unpacked):
            _refuse_tensorboard_log(path, unpacked)
            return True
        # One file in 500 has zlib's short signature by chance. Real streams begin with "x", or 0x1f for gzip.
        is_broken = is_broken and (head[0] in b"\x1fx" or path.suffix == ".gz")
        other_kind = _name_other(head if is_broken else unpacked[:512] or head)
        if other_kind is None and next_header(file, 0, _SEARCHED) < _SEARCHED:
            return False
    if other_kind is None and is_broken:
        raise _refusal(path, "compressed, and corrupt near its start. Copy or download it again", is_damaged=True)
    raise _refusal(path, other_kind or "not a TFRecord file. If it holds raw pixels, try wb.CifarBin")


def inflate(packed: BinaryIO, target: BinaryIO, advance: Callable[[int], None]) -> str | None:
    """Unpack compressed records into a seekable file. Return why it stopped early, if it did."""
    written = 0
    consumed = 0
    offset = 0  # where the next record should begin
    try:
        for block in _inflated(packed):
            target.seek(written)
            written += target.write(block)
            advance(packed.tell() - consumed)
            consumed = packed.tell()
            # Follow the records, so that a small hostile file cannot fill the disk.
            while offset + HEADER <= written:
                target.seek(offset)
                length = data_length(target.read(HEADER))
                if length is not None and length <= MAX_RECORD:
                    offset += HEADER + length + FOOTER
                elif written - offset < _SEARCHED:
                    break
                else:
                    offset = next_header(target, offset + 1, written)
                    if offset >= written:
                        return "no valid record follows, so the rest was not unpacked"
    except (zlib.error, EOFError) as error:
        return f"the compressed stream is corrupt ({error})"
    return None


def _refusal(path: Path, what: str, *, is_damaged: bool = False) -> NotRecords:
    error = NotRecords(f"{path} is {what}.")
    error.what = what
    error.is_damaged = is_damaged
    return error


def _refuse_tensorboard_log(path: Path, head: bytes) -> None:
    if b"brain.Event:" in head[:64]:
        raise _refusal(path, "a TensorBoard log, not a dataset. Open it with TensorBoard")


def _unpacked_start(file: BinaryIO) -> tuple[bytes, bool]:
    """Unpack enough of a stream to tell what it holds. Also return whether it broke off before that."""
    start = bytearray()
    try:
        for block in _inflated(file):
            start += block
            if len(start) > _SEARCHED or data_length(bytes(start[:HEADER])) is not None:
                break
    except (zlib.error, EOFError):
        return bytes(start), True
    return bytes(start), False


def _has_signature(head: bytes) -> bool:
    is_zlib = head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0  # RFC 1950
    return is_zlib or head[:2] == b"\x1f\x8b"


def _inflated(file: BinaryIO) -> Iterator[bytes]:
    """Unpack a zlib stream or gzip members in blocks, up to the last byte that can be read."""
    file.seek(0)
    pending = file.read(4096)
    while pending.strip(b"\0"):
        stream = zlib.decompressobj(wbits=32 + zlib.MAX_WBITS)
        while not stream.eof:
            # Read a little at a time, since an error discards all that its call had unpacked.
            pending = pending or file.read(4096)
            block = stream.decompress(pending, _BLOCK)
            if not (block or pending or stream.eof):
                raise EOFError("it is cut short")
            pending = stream.unconsumed_tail
            if block:
                yield block
        pending = stream.unused_data or file.read(4096)


def _name_other(head: bytes) -> str | None:
    for signature, name in _OTHER_FILES.items():
        if head.lstrip()[: len(signature)].lower() == signature.lower():
            return name
    if head[257:262] == b"ustar":
        return "a tar archive. Open it with wb.open_dataset, or unpack the records in it"
    if is_image(head):
        return "an image. Open it, or a folder of images, with wb.open_dataset"
    if min(head) >= ord("\t"):
        return "text, not TFRecords. If it labels images, give the folder that holds both to wb.open_dataset"
    return None
