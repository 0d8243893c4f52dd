"""The one way that panels work in the background, so that the notebook stays free."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from workbench._util.progress import Progress

Work = Callable[[Callable[[Progress], None]], Any]  # takes the progress callback

REPORT_EVERY = 0.2  # seconds; the Jupyter server drops messages past 1,000 a second


class Cancelled(Exception):
    pass


@dataclass
class _Job:
    work: Work
    then: Callable[[Any], object]
    otherwise: Callable[[Exception], object]
    delay: float
    writes: bool
    stop: threading.Event = field(default_factory=threading.Event)


class Lane:
    """Does one job at a time in a thread. Of the jobs that arrive meanwhile, only the newest is done.

    `guard` runs a function under the panel's lock and shows what it raises.
    """

    def __init__(
        self,
        guard: Callable[[Callable[[], object]], None],
        on_progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self._guard, self._on_progress = guard, on_progress
        self._current: _Job | None = None
        self._next: _Job | None = None
        self._lock, self._idle = threading.Lock(), threading.Event()
        self._idle.set()

    @property
    def is_busy(self) -> bool:
        return not self._idle.is_set()

    def submit(
        self,
        work: Work,
        then: Callable[[Any], object],
        *,
        otherwise: Callable[[Exception], object] = lambda error: None,
        interrupt: bool = False,
        delay: float = 0,
        writes: bool = False,
    ) -> None:
        """`then` gets the result, or `otherwise` the failure, which may be Cancelled.

        `interrupt` cancels the job that is running; otherwise it finishes and is shown first. A cancelled job shows no
        result, unless it `writes` and was past stopping.
        """
        with self._lock:
            self._next = _Job(work, then, otherwise, delay, writes)
            if interrupt and self._current:
                self._current.stop.set()
            if not self.is_busy:
                self._idle.clear()
                threading.Thread(target=self._run, daemon=True).start()

    def cancel(self) -> None:
        with self._lock:
            for job in filter(None, (self._current, self._next)):
                job.stop.set()

    def wait(self, timeout: float | None) -> bool:
        return self._idle.wait(timeout)

    def _run(self) -> None:
        while self._next:
            with self._lock:
                job = self._current = self._next
                self._next = None
            self._do(job)
        self._guard(self._finish)

    def _finish(self) -> None:
        # Under the panel's lock, so that no click comes between going idle and showing it.
        with self._lock:
            if self._next:
                threading.Thread(target=self._run, daemon=True).start()
            else:
                self._current = None
                self._idle.set()

    def _do(self, job: _Job) -> None:
        latest: Progress | None = None
        reported = 0.0

        def report(progress: Progress | None) -> None:
            if self._on_progress and progress is not None and not job.stop.is_set():
                self._on_progress(progress)

        def watch(progress: Progress) -> None:
            nonlocal latest, reported
            if job.stop.is_set():
                raise Cancelled
            latest = progress
            if self._on_progress and time.monotonic() - reported >= REPORT_EVERY:
                reported = time.monotonic()
                self._guard(partial(report, progress))

        def conclude() -> None:
            report(latest)
            if failure is None and (job.writes or not job.stop.is_set()):
                job.then(result)
            elif job.stop.is_set() or isinstance(failure, Cancelled):
                if not self._next:  # or else a newer job has taken its place
                    job.otherwise(Cancelled())
            elif failure:
                job.otherwise(failure)
                raise failure

        result, failure = None, None
        try:
            if job.stop.wait(job.delay):
                raise Cancelled
            result = job.work(watch)
        except Exception as error:
            failure = error
        self._guard(conclude)
