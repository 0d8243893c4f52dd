"""Runs side by side, and whether their gap means anything."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from workbench._util import files
from workbench.errors import WorkbenchError
from workbench.training.run import Run, open_run
from workbench.viz import markup, plots
from workbench.viz.display import Block, Displayed


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """Runs side by side, as `wb.compare` returns them. A notebook shows the verdict, a table and the curves.

    Attributes:
        runs: The runs, in the order in which they were given.

    Example:
        >>> len(wb.compare([run, run.path]).runs)
        2
    """

    runs: list[Run]

    @property
    def gap(self) -> float:
        """The best run's accuracy less that of the second best, from 0 to 1.

        Example:
            >>> wb.compare([run, run.path]).gap
            0.0
        """
        best, second = self._leaders
        return best.accuracy - second.accuracy

    @property
    def noise(self) -> float:
        """The gap that validation sets of this size stay under by chance, 19 times out of 20.

        Example:
            >>> wb.compare([run, run.path]).noise > 0.1  # with only ten validation images
            True
        """
        variance = 0.0
        for run in self._leaders:  # Agresti and Caffo: a success and a failure more, so that 100% has noise too
            count = run._state.validation_count + 2
            share = (run.accuracy * (count - 2) + 1) / count
            variance += share * (1 - share) / count
        return 1.96 * math.sqrt(variance)

    @property
    def verdict(self) -> str:
        """A sentence on which run leads, and whether its lead is larger than the noise.

        Example:
            >>> wb.compare([run, run.path]).verdict
            "... leads ... by 0.0 points, ...: too close to call."
        """
        best, second = self._leaders
        names = dict(zip(self.runs, self._names, strict=True))
        lead = f"{names[best]} leads {names[second]} by {100 * self.gap:.1f} points"
        noise = f"the validation set's noise (±{100 * self.noise:.1f} points)"
        caveat = "" if best._state.data_checksum == second._state.data_checksum else " They used different data."
        if self.gap > self.noise:
            return f"{lead}, which is more than {noise}.{caveat}"
        return f"{lead}, which is within {noise}: too close to call.{caveat}"

    def curves(self) -> plots.Plot:
        """Plot the loss and the accuracy of all the runs together.

        Returns:
            An image, which a notebook shows and `.save(path)` writes.

        Example:
            >>> wb.compare([run, run.path]).curves().save("curves.png")
        """
        return plots.curves({name: run.history for name, run in zip(self._names, self.runs, strict=True)})

    def __repr__(self) -> str:
        return self.verdict

    def _blocks(self) -> list[Block]:
        rows = (
            (name, run.settings["model"], len(run.history["loss"]), run.best_epoch, f"{run.accuracy:.3f}")
            for name, run in zip(self._names, self.runs, strict=True)
        )
        table = markup.table(("Run", "Model", "Epochs", "Best epoch", "Validation accuracy"), rows)
        return [markup.paragraph(self.verdict, bold=True), table, self.curves()]

    @property
    def _leaders(self) -> list[Run]:
        return sorted(self.runs, key=lambda run: -run.accuracy)[:2]

    @property
    def _names(self) -> list[str]:
        names = [run.path.name for run in self.runs]
        return names if len(set(names)) == len(names) else [str(run.path) for run in self.runs]


def compare(runs: Iterable[Run | files.PathLike]) -> Comparison:
    """Compare runs, and tell whether the best one leads by more than the noise of its validation images.

    That leaves out the noise between seeds, so repeat a close call.

    Args:
        runs: Two or more runs, or their folders.

    Returns:
        A `Comparison`, with the gap, the noise and a verdict in words.

    Example:
        >>> comparison = wb.compare([run, run.path])
        >>> comparison.gap > comparison.noise
        False
    """
    runs = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else []
    if len(runs) < 2:
        raise WorkbenchError("There is nothing to compare with. Give a list of two or more runs.")
    return Comparison([run if isinstance(run, Run) else open_run(run) for run in runs])
