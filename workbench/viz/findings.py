"""The findings of `survey`, `audit` and `lint`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from workbench.errors import counted
from workbench.viz import markup
from workbench.viz.display import Block, Displayed, grids_of
from workbench.viz.grid import Grid, Tile, Tiles

SHOWN_OF_A_KIND = 8


@dataclass(frozen=True)
class Finding(Displayed):
    """One problem: what it is and what to do about it, and the examples that show it.

    Args:
        kind: A short name for this sort of problem, such as "duplicate".
        message: What is wrong, and what to do about it.
        records: The `index` of each example that it is about, for `data.select` or `decisions.drop`.

    Example:
        >>> print(wb.Finding("duplicate", "Examples 3 and 4 are the same image.", [3, 4]))
        duplicate: Examples 3 and 4 are the same image.
    """

    kind: str
    message: str
    records: Sequence[int] = ()
    _tiles: Callable[[], list[Tile]] | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    def _blocks(self) -> list[Block]:
        return [markup.notice(self), Tiles(self._tiles()) if self._tiles else ""]


class Findings(list[Finding], Displayed):
    """A list of findings that shows itself with their images.

    Example:
        >>> print(wb.audit(records, progress=False))
        Nothing found.
    """

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "Nothing found."

    def _blocks(self) -> list[Block]:
        return blocks_of(self)

    def _headline(self) -> str:
        return counted(len(self), "finding")

    def _figure(self) -> list[Grid]:
        return grids_of(self._blocks())


def blocks_of(findings: Sequence[Finding]) -> list[Block]:
    blocks: list[Block] = []
    for kind, count in Counter(finding.kind for finding in findings).items():
        of_this_kind = [finding for finding in findings if finding.kind == kind]
        for finding in of_this_kind[:SHOWN_OF_A_KIND]:
            blocks += finding._blocks()
        if count > SHOWN_OF_A_KIND:
            blocks.append(markup.paragraph(f"and {count - SHOWN_OF_A_KIND:,} more of this kind", muted=True))
    return blocks or [markup.notice("Nothing found.", "success")]
