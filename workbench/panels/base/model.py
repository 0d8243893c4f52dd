"""Model: what a panel knows and can do, with no widgets. Each action and each finished job ends by telling the view."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, NoReturn

from tqdm import tqdm

from workbench._util import files
from workbench._util.progress import Progress
from workbench.errors import WARNING_LISTENER, WorkbenchError
from workbench.panels.base.jobs import LOCK, Action, Cancelled, JobRunner, OnProgress
from workbench.panels.base.session import Session
from workbench.panels.base.wording import without_python

# The advice in an error that becomes a button: its label, and the options to try again with.
_REMEDIES: dict[str, tuple[str, dict[str, Any]]] = {
    "{overwrite=True}": ("Replace it", {"overwrite": True}),
    "{skip_bad=True}": ("Skip the corrupt files", {"skip_bad": True}),
    '{layout="keep"}': ("Copy the records as they are", {"layout": "keep"}),
    '{devices="CPU:0"}': ("Use only the CPU", {"devices": "CPU:0"}),
    "{xla=False}": ("Turn XLA off", {"xla": False}),
}


class Fix(NamedTuple):
    """A button beside a problem."""

    label: str
    apply: Action


class Notice(NamedTuple):
    """A sentence at the top of a panel."""

    text: str
    level: str = "warn"  # or info, success or error
    fixes: Sequence[Fix] = ()


class Model:
    """The base of the panels' models. A view calls each action through `act`, and redraws when it is told to."""

    tabs: Sequence["Model"] = ()  # only the Workbench has any
    _latest: ClassVar[dict[type, "Model"]] = {}  # for each subclass, the model that was used last

    def __init__(self, session: Session | None = None) -> None:
        self.session = session or Session()
        self.session.observers.append(partial(self.guard, self.on_session_change))
        self.error: Exception | None = None
        self.fixes: Sequence[Fix] = ()  # for the error
        self.notices: list[Notice] = []  # these last until the next action
        self.labels: dict[str, str] = {}  # what the panel calls each option that a message may name
        self.open_menu = ""  # its title
        self.listeners: list[Action] = []
        self.on_release: list[Action] = []  # these free caches
        self.activity = ""  # what a long job is doing, in words
        self.share_done = 0.0
        self._runners: list[JobRunner] = []
        self._long_runners: list[JobRunner] = []
        self._stage_start = (Progress("", 0, 0), 0.0)  # a stage's first report, and its time

    @property
    def is_busy(self) -> bool:
        """Whether a job runs that is long enough for a progress bar."""
        return any(runner.is_busy for runner in self._long_runners)

    @property
    def is_idle(self) -> bool:
        """Whether no job at all runs, here or in a tab."""
        return not any(runner.is_busy for model in (self, *self.tabs) for runner in model._runners)

    @property
    def first_error(self) -> Exception | None:
        return next((model.error for model in (self, *self.tabs) if model.error), None)

    def lines(self) -> list[str]:
        """Return Python that repeats what the panel did."""
        raise NotImplementedError

    def problems(self) -> list[Notice]:
        """Return the notices that last for as long as their cause does."""
        return []

    def on_session_change(self, name: str) -> None:
        """Follow a change that this tab or another has made to the session's attribute of this name."""

    # Actions

    def act(self, action: Action, *arguments: object) -> None:
        """Clear the earlier messages, and do what the user asked for."""
        with LOCK:
            self.error = None
            self.fixes = ()
            self.notices = []
            self.claim_memory()
            self.guard(action, *arguments)

    def guard(self, action: Action, *arguments: object) -> None:
        """Call `action`, and tell the listeners. Keep any error, since one in a handler or a thread would vanish."""
        with LOCK:
            token = WARNING_LISTENER.set(self.say)
            try:
                action(*arguments)
            except Exception as error:
                self.error = error
            finally:
                WARNING_LISTENER.reset(token)
            for listener in self.listeners:
                listener()

    def confirm(self, path: str, write: Action) -> None:
        """Call `write` at once if `path` is free, and otherwise when the user agrees to replace it."""
        if not path:
            raise WorkbenchError("Type a name for the file first.")
        target = files.any_path(path)
        is_taken = files.children(target) if files.is_folder(target) else files.is_file(target)
        if is_taken:
            self.say(f"{path} exists. Replace it, or type another name.", "warn", Fix("Replace it", write))
        else:
            write()

    def save(self, what: str, path: str, write: Callable[[str], object]) -> None:
        def save_now() -> None:
            write(path)
            self.say(f"Saved {what} to {path}.", "success")

        self.confirm(path, save_now)

    def claim_memory(self) -> None:
        """Free the caches of the panel of this kind that was used before.

        A notebook keeps every panel that a cell has ever shown, so they cannot wait for the garbage collector.
        """
        earlier = self._latest.get(type(self), self)
        self._latest[type(self)] = self
        if earlier is not self:
            for release in earlier.on_release:
                release()

    def close(self) -> None:
        self.listeners = []
        self.stop()
        for runner in self._runners:
            runner.cancel()
        for release in self.on_release:
            release()

    # Messages

    def banners(self) -> list[Notice]:
        """Return all that stands at the top of the panel, with the error first."""
        errors = [Notice(self._error_text(self.error), "error", self.fixes)] if self.error else []
        notices = errors + self.notices + self.problems()
        return [notice._replace(text=self.without_python(notice.text)) for notice in notices]

    def without_python(self, text: str) -> str:
        return without_python(text, self.labels)

    def say(self, text: str, level: str = "warn", *fixes: Fix) -> None:
        with LOCK:
            if all(notice.text != text for notice in self.notices):
                self.notices.append(Notice(text, level, fixes))

    def refuse(self, text: str, *fixes: Fix) -> NoReturn:
        """End an action with an error, and with buttons for the ways out."""
        self.fixes = fixes
        raise WorkbenchError(text)

    def offer_remedies(self, retry: Action, error: Exception) -> None:
        """Turn a failed job's advice into buttons. Each calls `retry` with the options that the advice names."""
        if isinstance(error, Cancelled):
            self.say("Cancelled. Nothing was written.", "info")
        elif isinstance(error, WorkbenchError):
            remedies = [remedy for words, remedy in _REMEDIES.items() if words in error._advice]
            self.fixes = [Fix(label, partial(retry, **options)) for label, options in remedies]

    def _error_text(self, error: Exception) -> str:
        if not isinstance(error, WorkbenchError):
            return f"{type(error).__name__}: {error}"
        if self.fixes:  # the buttons stand for the advice
            text = error._message
        elif error.choices:
            text = f"{error._message} Convert it first: the converter asks how to read it."
        else:
            text = str(error)
        first_word, _, rest = text.partition(" ")
        is_about_a_setting = first_word == error._setting or rest.startswith("is ")
        if is_about_a_setting and first_word in self.labels:
            return f"“{self.labels[first_word]}” {rest}"
        return text.strip()

    # Jobs

    def runner(self) -> JobRunner:
        self._runners.append(JobRunner(self.guard, self.say))
        return self._runners[-1]

    def long_runner(self, on_progress: OnProgress | None = None) -> JobRunner:
        """Make a runner whose jobs have a progress bar and a Cancel button."""
        runner = JobRunner(self.guard, self.say, on_progress or self.report)
        self._runners.append(runner)
        self._long_runners.append(runner)
        return runner

    def begin(self, activity: str) -> None:
        self.activity = activity
        self.share_done = 0

    def report(self, progress: Progress) -> None:
        start, start_time = self._stage_start
        self.share_done = progress.done / (progress.total or 1)
        self.activity = f"{progress.stage}: {self.share_done:.0%}"
        # The first step is not timed, since it also pays for starting up.
        if start.stage != progress.stage or progress.done < start.done or not start.done:
            self._stage_start = progress, time.monotonic()
        elif start.done < progress.done < progress.total:
            pace = (time.monotonic() - start_time) / (progress.done - start.done)
            self.activity += f", {tqdm.format_interval(pace * (progress.total - progress.done))} left"

    def stop(self) -> None:
        for runner in self._long_runners:
            runner.cancel()

    def wait(self, timeout: float | None = None) -> None:
        """Block until all jobs are done, and raise the error if there is one."""
        with LOCK:
            if not LOCK.wait_for(lambda: self.is_idle, timeout):
                raise TimeoutError(f"The panel is still working after {timeout} seconds.")
        if self.first_error:
            raise self.first_error
