"""Runs a panel's actions and background jobs, shows the errors that they raise, and then redraws the panel."""

import threading
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ipywidgets as w

from workbench._util.progress import Progress
from workbench.errors import WorkbenchError, in_a_panel
from workbench.viz import markup

OnProgress = Callable[[Progress], None]
Action = Callable[..., object]

LOCK = threading.RLock()  # one for all panels: they call each other, and separate locks could deadlock
REPORT_EVERY = 0.2  # seconds; the Jupyter server drops messages past 1,000 a second


def do_nothing(*arguments: object) -> None:
    """Stand in for a callback that was not given."""


class Cancelled(Exception):
    """Raised in a job, by its progress callback, once the job has been cancelled."""


@dataclass
class _QueuedJob:
    work: Callable[[OnProgress], Any]
    on_done: Action
    on_failure: Action
    delay: float
    writes: bool
    stop: threading.Event = field(default_factory=threading.Event)


class JobRunner:
    """Runs one job at a time in a thread. Of the jobs that arrive meanwhile, it runs only the newest.

    `guard` runs a function under the panel's lock and shows what it raises.
    """

    def __init__(self, guard: Callable[[Action], None], on_progress: OnProgress | None = None) -> None:
        self._guard = guard
        self._on_progress = on_progress
        self._current: _QueuedJob | None = None
        self._next: _QueuedJob | None = None
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()

    @property
    def is_busy(self) -> bool:
        return not self._idle.is_set()

    def submit(
        self,
        work: Callable[[OnProgress], Any],
        on_done: Action,
        *,
        on_failure: Action = do_nothing,
        interrupt: bool = False,
        delay: float = 0,
        writes: bool = False,
    ) -> None:
        """Run `work(progress)` after `delay` seconds. `on_done` gets its result, or `on_failure` its exception.

        With `interrupt`, the running job is cancelled. Without, it finishes and is shown first. A cancelled job fails
        with Cancelled, unless it `writes` files and it was too late to stop it.
        """
        with self._lock:
            self._next = _QueuedJob(work, on_done, on_failure, delay, writes)
            if interrupt and self._current:
                self._current.stop.set()
            if not self.is_busy:
                self._idle.clear()
                threading.Thread(target=self._run_queue, daemon=True).start()

    def cancel(self) -> None:
        with self._lock:
            for job in filter(None, (self._current, self._next)):
                job.stop.set()

    def wait(self, timeout: float | None) -> bool:
        return self._idle.wait(timeout)

    def _run_queue(self) -> None:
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

    def _run(self, job: _QueuedJob) -> None:
        latest: Progress | None = None
        reported_time = 0.0

        def report() -> None:
            if self._on_progress and latest is not None and not job.stop.is_set():
                self._on_progress(latest)

        def watch(progress: Progress) -> None:
            nonlocal latest, reported_time
            if job.stop.is_set():
                raise Cancelled
            latest = progress
            if self._on_progress and time.monotonic() - reported_time >= REPORT_EVERY:
                reported_time = time.monotonic()
                self._guard(report)

        def conclude() -> None:
            report()
            if failure is None and (job.writes or not job.stop.is_set()):
                job.on_done(result)
            elif job.stop.is_set() or isinstance(failure, Cancelled):
                if not self._next:  # a job that a newer one replaces ends silently
                    job.on_failure(Cancelled())
            elif failure:
                job.on_failure(failure)
                raise failure

        failure = None
        try:
            if job.stop.wait(job.delay):
                raise Cancelled
            result = job.work(watch)
        except Exception as error:
            failure = error
        self._guard(conclude)


class Controller:
    """Connects one panel's buttons, controls and jobs to its redrawing.

    `labels` says what the panel calls each setting that an error may name. An error appears in the `errors` widget
    that its button, control or runner was given, or else in the controller's own `errors`.
    """

    def __init__(self, redraw: Action, labels: Mapping[str, str]) -> None:
        self.error: Exception | None = None
        self.runners: list[JobRunner] = []
        self.redraws = [redraw]  # these are called after each action
        self.labels = dict(labels)
        self._error_areas: list[w.HTML] = []
        self._is_acting = False
        self.errors = self.error_area()

    def error_area(self) -> w.HTML:
        """Make a widget for errors, which the user's next action clears."""
        self._error_areas.append(w.HTML())
        return self._error_areas[-1]

    def runner(self, on_progress: OnProgress | None = None, *, errors: w.HTML | None = None) -> JobRunner:
        self.runners.append(JobRunner(partial(self.guard, errors=errors), on_progress))
        return self.runners[-1]

    def button(self, text: str, action: Action, *, errors: w.HTML | None = None, **traits: Any) -> w.Button:
        button = w.Button(description=text, layout={"width": "auto", "flex": "none"}, **traits)
        # `click()` from Python fires even when a button is disabled.
        button.on_click(lambda _: None if button.disabled else self.act(action, errors=errors))
        return button

    def on_change(self, action: Action, *controls: w.Widget, errors: w.HTML | None = None) -> None:
        """Act when the user changes one of the controls. Changes that the panel makes itself do not count."""

        def changed(_: object) -> None:
            with LOCK:
                if not self._is_acting:
                    self.act(action, errors=errors)

        for control in controls:
            control.observe(changed, "value")

    def act(self, action: Action, *arguments: object, errors: w.HTML | None = None) -> None:
        """Clear the earlier error, and do what the user asked for."""
        with LOCK:
            self.error = None
            for area in self._error_areas:
                area.value = ""
            self.guard(action, *arguments, errors=errors)

    def guard(self, action: Action, *arguments: object, errors: w.HTML | None = None) -> None:
        """Call `action` and redraw. Keep and show any error, since errors in handlers and threads would vanish."""
        with LOCK:
            was_acting = self._is_acting
            self._is_acting = True
            try:
                try:
                    action(*arguments)
                finally:
                    for redraw in self.redraws:
                        redraw()
            except Exception as error:
                self.error = error
                (errors or self.errors).value = self._error_html(error)
            finally:
                self._is_acting = was_acting

    def _error_html(self, error: Exception) -> str:
        if isinstance(error, WorkbenchError):
            return markup.notice(in_a_panel(error, self.labels), "error")
        details = markup.folded("Details", markup.code("".join(traceback.format_exception(error))))
        return markup.notice(f"{type(error).__name__}: {error}", "error") + details
