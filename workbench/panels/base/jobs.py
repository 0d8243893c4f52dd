"""JobRunner: runs a panel's slow work in a thread, so that the notebook stays free."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from workbench._util.progress import Progress
from workbench.errors import WARNING_LISTENER

OnProgress = Callable[[Progress], None]
Action = Callable[..., object]

REPORT_EVERY = 0.2  # seconds; the Jupyter server drops messages past 1,000 a second


def do_nothing(*arguments: object) -> None:
    """Stand in for a callback that was not given."""


class Cancelled(Exception):
    """Raised in a job, by its progress callback, once the job has been cancelled."""


@dataclass
class _Job:
    work: Action
    on_done: Action
    on_failure: Action
    delay: float
    writes: bool
    stop: threading.Event = field(default_factory=threading.Event)


class JobRunner:
    """Runs one job at a time. Of the jobs that arrive meanwhile, it runs only the newest.

    `guard` calls a function under the panel's lock, and shows what it raises.
    """

    def __init__(self, guard: Action, on_warning: Callable[[str], None], on_progress: OnProgress | None = None) -> None:
        self._guard = guard
        self._on_warning = on_warning
        self._on_progress = on_progress
        self._current: _Job | None = None
        self._next: _Job | None = None
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()

    @property
    def is_busy(self) -> bool:
        return not self._idle.is_set()

    def submit(
        self,
        work: Action,
        on_done: Action,
        *,
        on_failure: Action = do_nothing,
        delay: float = 0,
        writes: bool = False,
    ) -> None:
        """Run `work(progress=...)` after `delay` seconds. `on_done` gets its result, or `on_failure` its exception.

        A cancelled job fails with Cancelled, unless it `writes` files and it was too late to stop it.
        """
        with self._lock:
            self._next = _Job(work, on_done, on_failure, delay, writes)
            if not self.is_busy:
                self._idle.clear()
                threading.Thread(target=self._run_queue, daemon=True).start()

    def cancel(self) -> None:
        with self._lock:
            for job in filter(None, (self._current, self._next)):
                job.stop.set()

    def wait(self, timeout: float | None = None) -> bool:
        return self._idle.wait(timeout)

    def _run_queue(self) -> None:
        WARNING_LISTENER.set(self._on_warning)
        while self._next:
            with self._lock:
                job = self._current = self._next
                self._next = None
            self._run(job)
        self._guard(self._finish)

    def _finish(self) -> None:
        # This runs under the panel's lock, so that no click comes between going idle and showing it.
        with self._lock:
            if self._next:
                threading.Thread(target=self._run_queue, daemon=True).start()
            else:
                self._current = None
                self._idle.set()

    def _run(self, job: _Job) -> None:
        reported_time = 0.0

        def watch(progress: Progress) -> None:
            nonlocal reported_time
            if job.stop.is_set():
                raise Cancelled
            if self._on_progress and time.monotonic() - reported_time >= REPORT_EVERY:
                reported_time = time.monotonic()
                self._guard(self._on_progress, progress)

        def conclude(result: object, failure: Exception | None) -> None:
            if failure is None and (job.writes or not job.stop.is_set()):
                job.on_done(result)
            elif job.stop.is_set() or isinstance(failure, Cancelled):
                if not self._next:  # a job that a newer one replaces ends silently
                    job.on_failure(Cancelled())
            elif failure:
                job.on_failure(failure)
                raise failure

        try:
            if job.stop.wait(job.delay):
                raise Cancelled
            result = job.work(progress=watch)
        except Exception as error:
            self._guard(conclude, None, error)
        else:
            self._guard(conclude, result, None)
