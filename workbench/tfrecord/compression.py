"""What a file is by its content: plain records, compressed records, or something else."""

import io
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from workbench._util import files
from workbench.errors import WorkbenchError
from workbench.image.codec import is_image
from workbench.tfrecord import framing

_BLOCK = 1 << 20
_SEARCHED = 16 << 20  # bytes searched for a valid record when the first header is damaged
_OTHERS = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull` in its repository",
    b"/annex/objects": "a git-annex pointer, not the data. Run `git annex get` in its repository",
    b"PK\3\4": "a zip archive. Open it with wb.open_dataset, or unpack the records in it",
    b"BZh": "a bzip2 archive. Unpack it first",
    b"\xfd7zXZ": "an xz archive. Unpack it first",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive. Unpack it first",
    b"PAR1": "a Parquet table. Open it with wb.open_dataset",
    b"\x93NUMPY": "a NumPy array. Open it with wb.open_dataset",
    b"\x89HDF": "an HDF5 file. Export its images to class folders and convert those",
    b"<!DOCTYPE": "a web page, perhaps saved in place of a download. Download the raw file",
}


class NotRecords(WorkbenchError):
    """A file that is something other than TFRecords, or `is_damaged` past telling."""

    what = ""
    is_damaged = False


def is_compressed(path: Path) -> bool:
    """Whether a record file is in gzip or zlib. Any other file raises NotRecords."""
    with files.explained(f"read {path}"), files.reader(path, ahead=False) as file:
        head = file.read(512)
        # The header's checksum comes first: a record's length can spell gzip's signature.
        if not head or framing.data_length(head) is not None:
            _check_no_log(path, head)
            return False
    with files.explained(f"read {path}"), files.reader(path) as file:
        unpacked, is_broken = _unpacked_start(file) if _has_signature(head) else (b"", path.suffix == ".gz")
        if _has_signature(head) and not (unpacked or is_broken):
            return True
        if framing.next_header(io.BytesIO(unpacked), 0, len(unpacked)) < len(unpacked):
            _check_no_log(path, unpacked)
            return True
        # One file in 500 has zlib's short signature by chance, but real streams all begin with an x.
        is_broken = is_broken and (head[0] in b"\x1fx" or path.suffix == ".gz")
        other = _name_other(head if is_broken else unpacked[:512] or head)
        if other is None and framing.next_header(file, 0, _SEARCHED) < _SEARCHED:
            return False
    if other is None and is_broken:
        raise _refusal(path, "compressed, and damaged near its start. Copy or download it again", is_damaged=True)
    raise _refusal(path, other or "not a TFRecord file. If it holds bare pixels, try wb.CifarBin")


def inflate(source: BinaryIO, target: BinaryIO, advance: Callable[[int], None]) -> str | None:
    """Unpack compressed records into a seekable file. Returns why it stopped early, if it did."""
    written = consumed = next_header = 0
    try:
        for block in _inflated(source):
            target.seek(written)
            written += target.write(block)
            advance(source.tell() - consumed)
            consumed = source.tell()
            # Follow the records, so that a small hostile file cannot fill the disk.
            while next_header + framing.HEADER <= written:
                target.seek(next_header)
                length = framing.data_length(target.read(framing.HEADER))
                if length is not None and length <= framing.MAX_RECORD:
                    next_header += framing.HEADER + length + framing.FOOTER
                elif written - next_header < _SEARCHED:
                    break
                elif (found := framing.next_header(target, next_header + 1, written)) < written:
                    next_header = found
                else:
                    return "no valid record follows, so the rest was not unpacked"
    except (zlib.error, EOFError) as error:
        return f"the compressed stream is damaged ({error})"
    return None


def _refusal(path: Path, what: str, *, is_damaged: bool = False) -> NotRecords:
    error = NotRecords(f"{path} is {what}.")
    error.what, error.is_damaged = what, is_damaged
    return error


def _check_no_log(path: Path, head: bytes) -> None:
    if b"brain.Event:" in head[:64]:
        raise _refusal(path, "a TensorBoard log, not a dataset. Open it with TensorBoard")


def _unpacked_start(file: BinaryIO) -> tuple[bytes, bool]:
    """Enough of a compressed stream to tell what it holds, and whether it broke off before that."""
    start = bytearray()
    try:
        for block in _inflated(file):
            start += block
            if len(start) > _SEARCHED or framing.data_length(bytes(start[: framing.HEADER])) is not None:
                break
    except (zlib.error, EOFError):
        return bytes(start), True
    return bytes(start), False


def _has_signature(head: bytes) -> bool:
    return head[:2] == b"\x1f\x8b" or (head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0)


def _inflated(file: BinaryIO) -> Iterator[bytes]:
    """Blocks of a zlib stream or of gzip members, up to the last byte that can be had."""
    file.seek(0)
    pending = file.read(4096)
    while pending.strip(b"\0"):
        stream = zlib.decompressobj(wbits=32 + zlib.MAX_WBITS)
        while not stream.eof:
            # Small helpings, since an error discards all that its call had unpacked.
            pending = pending or file.read(4096)
            block = stream.decompress(pending, _BLOCK)
            if not (block or pending or stream.eof):
                raise EOFError("it is cut short")
            pending = stream.unconsumed_tail
            if block:
                yield block
        pending = stream.unused_data or file.read(4096)


def _name_other(head: bytes) -> str | None:
    for signature, name in _OTHERS.items():
        if head.lstrip()[: len(signature)].lower() == signature.lower():
            return name
    if head[257:262] == b"ustar":
        return "a tar archive. Open it with wb.open_dataset, or unpack the records in it"
    if is_image(head):
        return "an image. Open it, or a folder of images, with wb.open_dataset"
    if min(head) >= ord("\t"):
        return "text, not TFRecords. A table of images and labels opens with wb.ImageList"
    return None
