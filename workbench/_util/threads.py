"""Threads for work that releases the GIL. Forking is unsafe once TensorFlow has run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from workbench._util.capacity import cores
from workbench._util.progress import PATIENCE, Watcher, stage

In = TypeVar("In")
Out = TypeVar("Out")


@contextmanager
def ordered_map(
    function: Callable[[In], Out], items: Iterable[In], workers: int | None = None
) -> Iterator[Iterator[Out]]:
    """Yield the results in order, with few in flight. No thread is still working once the block ends."""
    count = workers or cores()
    pool = ThreadPoolExecutor(count)

    def results() -> Iterator[Out]:
        pending: deque[Future[Out]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    try:
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)


def map_all(
    function: Callable[[In], Out],
    items: Sequence[In],
    progress: Watcher = False,
    name: str = "",
    *,
    at_a_time: int = 1,
    delay: float = PATIENCE,
) -> list[Out]:
    """Return all results in order, and report their progress as the stage `name`.

    For a quick function, let each thread take several items `at_a_time`.
    """
    results: list[Out] = []
    pieces = (items[start : start + at_a_time] for start in range(0, len(items), at_a_time))
    with (
        stage(progress, name, len(items), delay=delay) as advance,
        ordered_map(lambda piece: list(map(function, piece)), pieces) as finished,
    ):
        for piece in finished:
            results += piece
            advance(len(piece))
    return results


def chunks(count: int, size: int) -> list[range]:
    return [range(start, min(start + size, count)) for start in range(0, count, size)]
