"""What `survey`, `audit` and `lint` have to say."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from workbench.viz import markup
from workbench.viz.grid import Tile

SHOWN_OF_A_KIND = 8


@dataclass(frozen=True)
class Finding:
    """One problem: what it is and what to do about it, and the examples that show it."""

    kind: str
    message: str
    records: Sequence[int] = ()
    _tiles: Callable[[], list[Tile]] | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    def _repr_html_(self) -> str:
        return markup.notice(self) + (markup.tiles(self._tiles()) if self._tiles else "")


class Findings(list[Finding]):
    """A list of findings that shows itself with their images."""

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "Nothing found."

    def _repr_html_(self) -> str:
        parts = []
        for kind, count in Counter(finding.kind for finding in self).items():
            parts += [one._repr_html_() for one in [f for f in self if f.kind == kind][:SHOWN_OF_A_KIND]]
            if count > SHOWN_OF_A_KIND:
                parts.append(markup.paragraph(f"and {count - SHOWN_OF_A_KIND:,} more of this kind", muted=True))
        return "".join(parts) or markup.notice("Nothing found.", "success")
