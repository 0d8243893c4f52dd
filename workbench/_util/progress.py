"""The one kind of progress callback, and the bar that is drawn when none is given."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from workbench.errors import WorkbenchError, brief

PATIENCE = 0.5  # seconds to wait before drawing a bar, for work that is usually instant


@dataclass(frozen=True)
class Progress:
    """How far one stage of a job is. A `progress=` callback gets these, and cancels the job by raising.

    Args:
        stage: What is being done, such as "Reading images".
        done: How many items of this stage are finished, from 0 to `total`.
        total: How many items the stage has.
        detail: Further figures by name, such as a training's loss. Usually empty.

    Example:
        >>> reports = []
        >>> _ = wb.survey("photos", progress=reports.append)
        >>> max(report.done for report in reports if report.stage == "Reading images")
        60
    """

    stage: str
    done: int
    total: int
    detail: Mapping[str, Any] = field(default_factory=dict)


# A callback, True or None for a progress bar, or False for silence.
Watcher = Callable[[Progress], object] | bool | None


@contextmanager
def stage(
    progress: Watcher, name: str, total: int, *, done: int = 0, delay: float = 0
) -> Iterator[Callable[..., None]]:
    """Yield `advance(count, **detail)`. The default bar appears only after `delay` seconds."""
    bar = None
    if _wants_bar(progress):
        from tqdm import tqdm

        bar = tqdm(
            desc=name,
            total=total,
            initial=done,
            delay=delay,
            mininterval=0.25,
            ncols=100,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
            file=_stream(),
        )

    def advance(count: int = 1, **detail: Any) -> None:
        nonlocal done
        done += count
        if bar is not None:
            if bar.n == bar.initial:  # the first item may include start-up, which would spoil the estimate
                bar.last_print_t = time.time()
            bar.set_postfix_str(detail.get("text", ""), refresh=False)
            bar.update(count)
        elif callable(progress):
            progress(Progress(name, done, total, detail))

    try:
        advance(0)
        yield advance
    finally:
        if bar is not None:
            bar.close()


def say(progress: Watcher, text: str) -> None:
    """Print a line beside the default bar. Callers with no bar find it in the result's notes."""
    if _wants_bar(progress):
        print(text, file=_stream(), flush=True)


def _wants_bar(progress: Watcher) -> bool:
    if progress is None or progress is True:
        return True
    if progress is False or callable(progress):
        return False
    raise WorkbenchError(
        f"progress is {brief(progress)}, but it must be True for a bar, False for silence, or a function that takes "
        "a Progress.",
        setting="progress",
    )


def _stream() -> Any:
    # A notebook paints stderr red; a shell keeps stdout for results.
    return sys.stdout if type(sys.stdout).__module__.startswith("ipykernel") else sys.stderr
