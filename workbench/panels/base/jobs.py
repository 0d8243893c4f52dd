"""JobRunner: runs a panel's slow work in a thread, so that the notebook stays free."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from workbench._util.progress import Progress
from workbench.errors import WARNING_LISTENER

OnProgress = Callable[[Progress], None]
Action = Callable[..., object]

# All panels share one lock: they call each other, so separate locks could deadlock. The end of a job notifies it.
LOCK = threading.Condition()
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
    """Runs one job at a time. `guard` calls a function under the lock, and shows what it raises."""

    def __init__(self, guard: Action, on_warning: Callable[[str], None], on_progress: OnProgress | None = None) -> None:
        self._guard = guard
        self._on_warning = on_warning
        self._on_progress = on_progress
        self._jobs: list[_Job] = []  # the first one is running

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    def submit(
        self,
        work: Action,
        on_done: Action,
        *,
        on_failure: Action = do_nothing,
        delay: float = 0,
        writes: bool = False,
        queues: bool = False,
    ) -> None:
        """Run `work(progress=...)` after `delay` seconds. `on_done` gets its result, or `on_failure` its exception.

        The job replaces any that are waiting, unless it `queues` behind them. A cancelled job fails with Cancelled,
        unless it `writes` files and it was too late to stop it.
        """
        with LOCK:
            if not queues:
                del self._jobs[1:]
            self._jobs.append(_Job(work, on_done, on_failure, delay, writes))
            if len(self._jobs) == 1:
                self._start()

    def cancel(self) -> None:
        for job in self._jobs.copy():
            job.stop.set()

    def wait(self, timeout: float | None = None) -> bool:
        with LOCK:
            return LOCK.wait_for(lambda: not self._jobs, timeout)

    def _start(self) -> None:
        threading.Thread(target=self._run, args=[self._jobs[0]], daemon=True).start()

    def _run(self, job: _Job) -> None:
        WARNING_LISTENER.set(self._on_warning)
        reported_time = 0.0

        def watch(progress: Progress) -> None:
            nonlocal reported_time
            if job.stop.is_set():
                raise Cancelled
            if self._on_progress and time.monotonic() - reported_time >= REPORT_EVERY:
                reported_time = time.monotonic()
                self._guard(self._on_progress, progress)

        try:
            result = Cancelled() if job.stop.wait(job.delay) else job.work(progress=watch)
        except Exception as error:
            result = error
        with LOCK:
            del self._jobs[0]
            if self._jobs:
                self._start()
            LOCK.notify_all()
            self._guard(self._conclude, job, result)

    def _conclude(self, job: _Job, result: object) -> None:
        has_written = job.writes and not isinstance(result, Exception)
        is_cancelled = job.stop.is_set() or isinstance(result, Cancelled)
        if is_cancelled and not has_written:
            if not self._jobs:  # a job that a newer one replaces ends silently
                job.on_failure(Cancelled())
        elif isinstance(result, Exception):
            job.on_failure(result)
            raise result
        else:
            job.on_done(result)
