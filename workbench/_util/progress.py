"""The one kind of progress callback, and the bar that is drawn when none is given."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

PATIENCE = 0.5  # seconds before work that is usually instant draws a bar


@dataclass(frozen=True)
class Progress:
    """How far one stage of a job is. The callback cancels the job by raising."""

    stage: str
    done: int
    total: int
    detail: Mapping[str, Any] = field(default_factory=dict)


# A callback, None for a progress bar, or False for silence.
Watcher = Callable[[Progress], object] | Literal[False] | None


@contextmanager
def stage(
    progress: Watcher, name: str, total: int, *, done: int = 0, delay: float = 0
) -> Iterator[Callable[..., None]]:
    """Yield `advance(count, **detail)`. The default bar appears only after `delay` seconds."""
    bar = None
    if progress is None:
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
            bar.set_postfix_str(detail.get("text", ""), refresh=False)
            bar.update(count)
        elif progress:
            progress(Progress(name, done, total, detail))

    try:
        advance(0)
        yield advance
    finally:
        if bar is not None:
            bar.close()


def say(progress: Watcher, text: str) -> None:
    """Print a remark beside the default bar. Results keep their remarks for other callers."""
    if progress is None:
        print(text, file=_stream(), flush=True)


def _stream() -> Any:
    # A notebook paints stderr red; a shell keeps stdout for results.
    return sys.stdout if type(sys.stdout).__module__.startswith("ipykernel") else sys.stderr
