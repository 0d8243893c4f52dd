"""Threads for work that releases the GIL. Forking is unsafe once TensorFlow has run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from workbench._util.capacity import cores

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


def chunks(count: int, size: int) -> list[range]:
    return [range(start, min(start + size, count)) for start in range(0, count, size)]
