"""A score that choosing the best epoch does not inflate: choose on half the validation images, score the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from workbench._util.documents import require


@dataclass(frozen=True)
class HalfScore:
    """How one epoch did on one half of the validation images."""

    count: Annotated[int, Meta(ge=1)]
    right: Annotated[int, Meta(ge=0)]
    loss: Annotated[float, Meta(ge=0)]

    def __post_init__(self) -> None:
        require(self.right <= self.count, "it has more right answers than images")


# None if the images could not be halved, or if the epoch is from before runs kept these.
Halves = tuple[HalfScore, HalfScore] | None


def scoring_epochs(history: Sequence[Halves]) -> tuple[int, int]:
    """Return the epoch that scores each half, counted from 1: the best on the other half.

    With no halves that is the last epoch, which nothing chose.
    """
    scores = {epoch: halves for epoch, halves in enumerate(history, 1) if halves is not None}

    def best_on(half: int) -> int:
        return max(scores, key=lambda epoch: (scores[epoch][half].right, -scores[epoch][half].loss))

    return (best_on(1), best_on(0)) if scores else (len(history), len(history))


def accuracy(history: Sequence[Halves], raw_accuracies: Sequence[float]) -> float:
    first_epoch, second_epoch = scoring_epochs(history)
    first = history[first_epoch - 1]
    second = history[second_epoch - 1]
    if first is None or second is None:
        return raw_accuracies[-1]
    return (first[0].right + second[1].right) / (first[0].count + second[1].count)
