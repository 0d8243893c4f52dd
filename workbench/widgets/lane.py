"""The one way that panels work in the background, so that the notebook stays free."""

import threading
import time
from collections.abc import Callable
from typing import Any

from workbench._util.progress import Progress

Work = Callable[[Callable[[Progress], None]], Any]  # takes the progress callback

_REPORT_EVERY = 0.2  # seconds; the Jupyter server drops messages past 1,000 a second


class Cancelled(Exception):
    pass


class Lane:
    """Does one job at a time in a thread. Of the jobs that arrive meanwhile, only the newest is done.

    `guard` runs a function under the panel's lock and shows what it raises.
    """

    def __init__(
        self,
        guard: Callable[[Callable[[], object]], None],
        on_progress: Callable[[Progress], None] = lambda progress: None,
        on_idle: Callable[[], None] = lambda: None,
    ) -> None:
        self._guard, self._on_progress, self._on_idle = guard, on_progress, on_idle
        self._next: tuple[Work, Callable[[Any], object], float] | None = None
        self._lock, self._cancelled, self._idle = threading.Lock(), threading.Event(), threading.Event()
        self._idle.set()
        self.was_cancelled = False

    @property
    def is_busy(self) -> bool:
        return not self._idle.is_set()

    def submit(self, work: Work, then: Callable[[Any], object], *, interrupt: bool = False, delay: float = 0) -> None:
        """`interrupt` cancels the job that is running; otherwise it finishes and is shown first."""
        with self._lock:
            self._next = work, then, delay
            if interrupt:
                self._cancelled.set()
            if not self.is_busy:
                self._idle.clear()
                threading.Thread(target=self._run, daemon=True).start()

    def cancel(self) -> None:
        with self._lock:
            self._next = None
            self._cancelled.set()

    def wait(self, timeout: float | None) -> bool:
        return self._idle.wait(timeout)

    def _run(self) -> None:
        while self._next:
            with self._lock:
                job, self._next = self._next, None
                self._cancelled.clear()
            if job:
                self._do(*job)
        self._guard(self._finish)

    def _finish(self) -> None:
        # Under the panel's lock, so that no click comes between going idle and showing it.
        with self._lock:
            if self._next:
                threading.Thread(target=self._run, daemon=True).start()
                return
            self._idle.set()
        self._on_idle()

    def _do(self, work: Work, then: Callable[[Any], object], delay: float) -> None:
        latest: list[Progress] = []
        reported = 0.0

        def watch(progress: Progress) -> None:
            nonlocal reported
            if self._cancelled.is_set():
                raise Cancelled
            latest[:] = [progress]
            if time.monotonic() - reported >= _REPORT_EVERY:
                reported = time.monotonic()
                self._on_progress(progress)

        def conclude() -> None:
            if latest:
                self._on_progress(latest[0])
            if self._cancelled.is_set() and self._next:
                return  # overtaken by a newer job
            if failure:
                raise failure
            then(result)

        result, failure, self.was_cancelled = None, None, False
        try:
            if self._cancelled.wait(delay):
                raise Cancelled
            result = work(watch)
        except Cancelled:
            self.was_cancelled = True
            return
        except Exception as error:
            failure = error
        self._guard(conclude)
