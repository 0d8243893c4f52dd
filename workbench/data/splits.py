"""Splits, and their names as other people's files spell them."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(len(SPLITS))
UNSPLIT = -1  # in an array of indices into SPLITS

_WORDS = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "validate", "valdation", "dev"), "validation"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **dict.fromkeys(("test", "testing", "testset", "holdout"), "test"),
}
_ONLY_SPLIT = re.compile(rf"({'|'.join(_WORDS)})[\W_]*(data|dataset|set|split|images|imgs)?[\W_\d]*", re.IGNORECASE)


def split_number(name: str | None) -> int:
    return UNSPLIT if name is None else SPLITS.index(name)


def split_names(names: Iterable[str]) -> dict[str, str | None]:
    """The split that each name stands for, if any. Beside a validation split, `eval` means test."""
    found: dict[str, str | None] = {}
    for name in names:
        spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
        stems = (
            re.sub("(?<=.)(data|dataset|set|images|imgs|list|annot)$", "", word)
            for word in re.findall("[a-z]+", spaced)
        )
        words = [_WORDS[stem] for stem in stems if stem in _WORDS]
        found[name] = words[-1] if words else None
    eval_means = "test" if "validation" in found.values() else "validation"
    return {name: eval_means if split == "eval" else split for name, split in found.items()}


def is_split_name(name: str) -> bool:
    """Whether the name says nothing else, as `val2017` and `test_set` do and `steam train` does not."""
    return _ONLY_SPLIT.fullmatch(name) is not None


def without_split(name: str) -> str:
    """`cats_train` without its split: `cats`."""
    word = rf"[\W_]*(?<![a-z])({'|'.join(_WORDS)})(?![a-z])"
    return re.sub(word, "", name, flags=re.IGNORECASE).strip("_- .") or name


def copies(digests: NDArray[np.uint64]) -> list[NDArray[np.int64]]:
    """The groups of positions that share a digest."""
    order = np.argsort(digests, kind="stable")
    edges = np.flatnonzero(np.r_[True, digests[order][1:] != digests[order][:-1], True])
    several = np.flatnonzero(np.diff(edges) > 1)
    return sorted((order[edges[n] : edges[n + 1]] for n in several), key=lambda group: group[0])


def quotas(count: int, shares: tuple[float, ...]) -> NDArray[np.int64]:
    """Whole numbers nearest to the shares. No split that has a share goes empty while another can spare one."""
    exact = np.round(np.array(shares) * count, 6)
    whole = exact.astype(np.int64)
    whole[np.argsort(whole - exact, kind="stable")[: count - whole.sum()]] += 1
    for split in np.flatnonzero(shares):
        # Training may take a class's only image; the others only one that is spare.
        if whole[split] == 0 and whole.max() > (1 if split > 0 else 0):
            whole[whole.argmax()] -= 1
            whole[split] += 1
    return whole


def assign_splits(
    classes: NDArray[np.int32],
    ready: NDArray[np.int8],
    digests: NDArray[np.uint64],
    shares: tuple[float, ...],
    seed: int,
) -> NDArray[np.int8]:
    """Give each UNSPLIT item a split, class by class. Copies of one image stay together."""
    splits, random = ready.copy(), np.random.RandomState([seed, 1])
    classes = np.unique(classes, return_inverse=True)[1].astype(np.int32)
    sizes = np.bincount(classes[ready == UNSPLIT], minlength=classes.max(initial=0) + 1)
    room = np.array([quotas(int(size), shares) for size in sizes])

    for group in sorted(copies(digests), key=len, reverse=True):
        free, fixed = group[ready[group] == UNSPLIT], ready[group][ready[group] != UNSPLIT]
        own = room[classes[group[0]]]
        fits = np.where(own >= len(free), own, 0)
        if len(fixed):
            split = fixed[0]
        elif fits.any():
            split = random.choice(len(own), p=fits / fits.sum())
        else:
            split = own.argmax()
        splits[free] = split
        np.subtract.at(room, (classes[free], split), 1)

    rest = random.permutation(np.flatnonzero(splits == UNSPLIT))
    rest = rest[np.argsort(classes[rest], kind="stable")]
    ends = np.bincount(classes[rest], minlength=len(room)).cumsum()
    for members, own in zip(np.split(rest, ends[:-1]), room, strict=True):
        splits[members] = np.repeat(np.arange(len(own)), np.maximum(own, 0))[: len(members)]
    return splits
