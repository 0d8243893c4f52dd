"""Runs side by side, and whether their gap means anything."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from workbench._util import files
from workbench.errors import WorkbenchError
from workbench.training.run import Run, open_run, state_of
from workbench.viz import markup, plots
from workbench.viz.display import Block, Displayed


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    runs: list[Run]

    @property
    def gap(self) -> float:
        """In validation accuracy, between the best run and the next."""
        best, second = self._leaders
        return best.accuracy - second.accuracy

    @property
    def noise(self) -> float:
        """The gap that validation sets of this size stay under by chance, 19 times out of 20."""
        variance = 0.0
        for run in self._leaders:  # Agresti and Caffo: a success and a failure more, so that 100% has noise too
            count = state_of(run).validation_count + 2
            share = (run.accuracy * (count - 2) + 1) / count
            variance += share * (1 - share) / count
        return 1.96 * math.sqrt(variance)

    @property
    def verdict(self) -> str:
        best, second = self._leaders
        names = dict(zip(self.runs, self._names, strict=True))
        lead = f"{names[best]} leads {names[second]} by {100 * self.gap:.1f} points"
        noise = f"the validation set's noise (±{100 * self.noise:.1f} points)"
        caveat = "" if state_of(best).data_checksum == state_of(second).data_checksum else " They used different data."
        if self.gap > self.noise:
            return f"{lead}, which is more than {noise}.{caveat}"
        return f"{lead}, which is within {noise}: too close to call.{caveat}"

    def curves(self) -> plots.Plot:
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
    """Compare two or more runs, or their folders."""
    given = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    if len(given) < 2:
        raise WorkbenchError("There is nothing to compare with. Give a list of two or more runs.")
    return Comparison([run if isinstance(run, Run) else open_run(run) for run in given])
