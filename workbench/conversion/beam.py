"""A conversion's two heavy steps on Apache Beam, over a disk or a bucket that the workers share.

Every piece of work ends with a file that appears complete, and gives the same bytes each time, so a retried or
doubled bundle does no harm.
"""

import difflib
import io
import json
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import apache_beam as beam
import grpc
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.transforms.environments import SubprocessSDKEnvironment
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import stage
from workbench._util.threads import chunks
from workbench.conversion import writer
from workbench.conversion.task import ROW, Prepared, Task
from workbench.errors import WorkbenchError

ATTEMPTS = 3  # local runners do not retry a failed bundle themselves
_PIECES = 1000
_MARK = "here"  # an empty file among the spools. A worker that finds it can see the shared folder


@dataclass(frozen=True)
class BeamExecutor(writer.Executor):
    """Does a task's work as two Beam jobs. The workers' input and output are in the spool folder."""

    options: Sequence[str] = ()

    @contextmanager
    def spool_folder(self, out: Path) -> Iterator[Path]:
        spools = out / "spools"
        files.write_bytes(spools / _MARK, b"")
        yield spools
        with files.explained(f"write {out}"):
            files.remove(spools)

    def prepare(self, task: Task, spools: Path | None) -> Prepared:
        assert spools is not None
        count = len(task.catalog)
        pieces = chunks(count, min(1000, max(16, count // _PIECES)))
        work = [(number, piece.start, piece.stop) for number, piece in enumerate(pieces)]
        with stage(self.progress, "Reading images on Beam", count) as advance:
            _run(_prepare_piece, work, (task, spools), self.options)
            advance(count)
        parts = []
        for number in range(len(pieces)):
            with np.load(io.BytesIO(files.read_bytes(spools / f"{number}.npz"))) as stored:
                parts.append(Prepared(stored["rows"], dict(json.loads(str(stored["faults"])))))
        return writer.joined(parts)

    def write(self, task: Task, spools: Path, rows: NDArray[np.void], shards: writer.Shards) -> list[str]:
        for path, positions in shards.items():
            files.write_bytes(spools / f"{path.name}.rows", rows.take(positions).tobytes())
        with stage(self.progress, "Writing records on Beam", len(shards)) as advance:
            _run(_write_shard, [path.name for path in shards], (task, spools), self.options)
            advance(len(shards))
        # Workers write into the spool folder, so that a killed worker leaves no half-written file in the output.
        for path in shards:
            with files.explained(f"write {path}"):
                files.copy(spools / path.name, path)
                files.remove(spools / path.name)
        return [files.read_bytes(spools / f"{path.name}.sum").decode() for path in shards]


def _prepare_piece(piece: tuple[int, int, int], task: Task, spools: Path) -> None:
    number, start, stop = piece
    rows, faults = writer.write_spool(task, range(start, stop), spools, number, 1, lambda count: None)
    result = io.BytesIO()
    np.savez(result, rows=rows, faults=json.dumps(list(faults.items())))
    files.write_bytes(spools / f"{number}.npz", result.getvalue())


def _write_shard(name: str, task: Task, spools: Path) -> None:
    rows = np.frombuffer(files.read_bytes(spools / f"{name}.rows"), ROW)
    checksum = writer.write_shard(task, spools, rows, spools / name, lambda count: None)
    files.write_bytes(spools / f"{name}.sum", checksum.encode())


def _attempt(item: object, function: Callable[..., None], task: Task, spools: Any) -> None:
    """Do one piece of work, with retries. `spools` is Any, since Beam checks types and a bucket is not a `Path`."""
    if not files.is_file(spools / _MARK):
        raise WorkbenchError(
            f"This worker cannot see {spools}. Write to a bucket, or mount the output at one path on every worker."
        )
    for _ in range(ATTEMPTS - 1):
        with suppress(OSError, WorkbenchError):
            return function(item, task, spools)
    return function(item, task, spools)


def _run(function: Callable[..., None], work: list[Any], shared: tuple[Any, ...], options: Sequence[str]) -> None:
    if isinstance(options, str):
        raise WorkbenchError(f"beam_options is the text {options!r}. Give a list with one option in each item.")
    # Beam's default local runner downloads a program; this one is built in. A later --runner wins.
    flags = ["--runner=FnApiRunner", *options]
    _check_flags(flags)
    try:
        with _safe_local_runner(), beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
            _ = pipeline | beam.Create(work) | beam.Map(_attempt, function, *shared)
    except Exception as error:
        cause = str(error).strip().splitlines()[-1:] or [repr(error)]
        raise WorkbenchError(f"The Beam job failed, and nothing was written: {cause[0]} Check {flags}.") from error


def _check_flags(flags: list[str]) -> None:
    """Refuse a mistyped flag. Beam would only log it, and after a mistyped --runner it would run the job here.

    Another runner may have flags of its own. With such a runner, only a flag that is close to a known one is refused.
    """
    known = PipelineOptions([]).get_all_options()
    options = PipelineOptions(flags).get_all_options(retain_unknown_options=True)
    single_dashes = [flag for flag in flags if re.match("-[a-z]", flag)]
    for name in [*single_dashes, *options.keys() - known.keys()]:
        close = difflib.get_close_matches(name.strip("-").partition("=")[0], known, 1, 0.8)
        if close or options["runner"] == "FnApiRunner":
            hint = f"Did you mean --{close[0]}?" if close else "Check its spelling."
            raise WorkbenchError(f"Beam has no option {name!r}. {hint}")


@contextmanager
def _safe_local_runner() -> Iterator[None]:
    """Patch two faults of Beam's built-in runner, for which it has no option.

    It listens on all interfaces, with no authentication. And it hands the path of Python to a shell unquoted, and
    then waits for ever for a worker whose path has a space.
    """

    def on_loopback(*arguments: Any, **options: Any) -> Any:
        server = grpc.server(*arguments, **options)
        listen = server.add_insecure_port
        server.add_insecure_port = lambda address: listen(address.replace("[::]", "localhost"))
        return server

    def quoted(command_string: str) -> Any:
        python = f'"{sys.executable}"' if sys.platform == "win32" else shlex.quote(sys.executable)
        return from_command(command_string.replace(sys.executable, python, 1))

    from_command = SubprocessSDKEnvironment.from_command_string
    local_grpc = SimpleNamespace(**{**vars(grpc), "server": on_loopback})
    with (
        mock.patch.object(worker_handlers, "grpc", local_grpc),
        mock.patch.object(local_job_service, "grpc", local_grpc),
        mock.patch.object(SubprocessSDKEnvironment, "from_command_string", quoted),
    ):
        yield
