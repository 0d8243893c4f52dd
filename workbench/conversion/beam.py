"""A conversion's two heavy steps on Apache Beam, over a file system that the workers share.

Every piece of work ends by renaming a whole file into place, and gives the same bytes each time,
so a retried or doubled bundle does no harm.
"""

import io
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher, stage
from workbench._util.threads import chunks
from workbench.conversion import writer
from workbench.conversion.task import Prepared, Task, spool_name
from workbench.errors import WorkbenchError

try:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
except ImportError as error:
    raise WorkbenchError(
        f'Converting on Beam needs the beam extra ({error}). Run pip install ".[beam]" in the workbench folder.'
    ) from error

ATTEMPTS = 3  # local runners do not retry a failed bundle themselves
_PIECES = 1000


def prepare_all(task: Task, spools: Path, options: Sequence[str], progress: Watcher) -> Prepared:
    count = len(task.source)
    pieces = chunks(count, min(1000, max(16, count // _PIECES)))
    work = [(number, piece.start, piece.stop) for number, piece in enumerate(pieces)]
    with stage(progress, "Reading images on Beam", count) as advance:
        _run(_prepare_piece, work, (task, spools), options)
        advance(count)
    parts = []
    for number in range(len(pieces)):
        with np.load(spools / f"{number}.npz") as stored:
            parts.append(Prepared(stored["rows"], dict(json.loads(str(stored["faults"])))))
    return writer.joined(parts)


def write_shards(
    task: Task, spools: Path, shard_rows: dict[Path, NDArray[np.void]], options: Sequence[str], progress: Watcher
) -> list[str]:
    for path, rows in shard_rows.items():
        np.save(spools / f"{path.name}.npy", rows)
    with stage(progress, "Writing records on Beam", len(shard_rows)) as advance:
        _run(_write_shard, [path.name for path in shard_rows], (task, spools), options)
        advance(len(shard_rows))
    for path in shard_rows:  # workers write among the spools, where a killed one's draft does no harm
        (spools / path.name).rename(path)
    return [(spools / f"{path.name}.sum").read_text() for path in shard_rows]


def _prepare_piece(piece: tuple[int, int, int], task: Task, spools: Path) -> None:
    number, start, stop = piece
    parts = []
    with files.replacing(spool_name(spools, number)) as draft, draft.open("wb") as spool:
        for first in range(start, stop, 16):
            prepared, frames = task.prepare(range(first, min(first + 16, stop)))
            parts.append(writer.placed(prepared, number, spool.tell()))
            spool.write(frames)
    rows, faults = writer.joined(parts)
    result = io.BytesIO()
    np.savez(result, rows=rows, faults=json.dumps(list(faults.items())))
    files.write_bytes(spools / f"{number}.npz", result.getvalue())


def _write_shard(name: str, task: Task, spools: Path) -> None:
    checksum = writer.write_shard(task, spools, np.load(spools / f"{name}.npy"), spools / name, lambda count: None)
    files.write_bytes(spools / f"{name}.sum", checksum.encode())


def _attempt(item: object, function: Callable[..., None], *shared: Any) -> None:
    if not shared[-1].is_dir():
        raise WorkbenchError(f"This worker cannot see {shared[-1]}. Mount the output at the same path on every worker.")
    for _ in range(ATTEMPTS - 1):
        with suppress(OSError, WorkbenchError):
            return function(item, *shared)
    return function(item, *shared)


def _run(function: Callable[..., None], work: list[Any], shared: tuple[Any, ...], options: Sequence[str]) -> None:
    if isinstance(options, str):
        raise WorkbenchError(f"beam_options is the text {options!r}. Give a list with one option in each item.")
    # Beam's default local runner downloads a program; this one is built in. A later --runner wins.
    flags = ["--runner=FnApiRunner", *options]
    try:
        with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
            _ = pipeline | beam.Create(work) | beam.Map(_attempt, function, *shared)
    except Exception as error:
        cause = str(error).strip().splitlines()[-1:] or [repr(error)]
        raise WorkbenchError(f"The Beam job failed, and nothing was written: {cause[0]} Check {flags}.") from error
