"""Splits, and their names as other people's files spell them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(len(SPLITS))
UNSPLIT = -1  # in an array of indices into SPLITS

_WORDS = {
    **dict.fromkeys(("train", "training", "trainset", "trainval", "entrenamiento", "treino"), "train"),
    **dict.fromkeys(
        ("validation", "val", "valid", "validate", "valdation", "dev", "validacion", "validacao"), "validation"
    ),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **dict.fromkeys(("test", "testing", "testset", "holdout", "query", "prueba", "teste"), "test"),
}
_ABBREVIATIONS = {"tr": "train", "va": "validation", "te": "test", "ts": "test"}
_ONLY_SPLIT = re.compile(rf"({'|'.join(_WORDS)})[\W_]*(data|dataset|set|split|images|imgs)?[\W_\d]*", re.IGNORECASE)


def split_number(name: str | None) -> int:
    return UNSPLIT if name is None else SPLITS.index(name)


def split_names(names: Iterable[str]) -> dict[str, str | None]:
    """Return the split that each name stands for, if any. Beside a validation split, `eval` means test."""
    splits = {name: _split_in(name) for name in names}
    splits |= _abbreviated(splits)
    eval_means = "test" if "validation" in splits.values() else "validation"
    return {name: eval_means if split == "eval" else split for name, split in splits.items()}


@lru_cache(4096)
def split_of(name: str) -> str | None:
    """Return the split that one name stands for, if any, with no other names to compare it to."""
    return split_names([name])[name]


def _split_in(name: str) -> str | None:
    """Return the last split that a name spells out, as `cats_train`, `TestSet` and `valimages2017` do."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    stems = [re.sub("(?<=.)(data|dataset|set|images|imgs|list|annot)$", "", word) for word in words]
    splits = [_WORDS[stem] for stem in stems if stem in _WORDS]
    if len(splits) > 1 and splits[-1] == "validation":  # `train_val` is for training, and `test-dev` for testing
        splits.pop()
    return splits[-1] if splits else None


def _abbreviated(names: Iterable[str]) -> dict[str, str | None]:
    """Read splits from names such as `DUTS-TR` and `DUTS-TE`, unless a sibling such as `DUTS-FR` is not one."""
    by_start: dict[str, dict[str, str | None]] = defaultdict(dict)
    for name in names:
        if re.fullmatch(r".+([\W_]\w\w|[a-z][A-Z][a-z])", name):
            by_start[name[:-2]][name] = _ABBREVIATIONS.get(name[-2:].lower())
    splits: dict[str, str | None] = {}
    for siblings in by_start.values():
        meanings = set(siblings.values())
        if None not in meanings and "train" in meanings and len(meanings) > 1:
            splits |= siblings
    return splits


def is_split_name(name: str) -> bool:
    """Tell whether the name says nothing else, as `val2017` and `test_set` do and `steam train` does not."""
    return _ONLY_SPLIT.fullmatch(name) is not None


def without_split(name: str) -> str:
    """Take the split out of a name, so that `cats_train` becomes `cats`."""
    word = rf"[\W_]*(?<![a-z])({'|'.join(_WORDS)})(?![a-z])"
    return re.sub(word, "", name, flags=re.IGNORECASE).strip("_- .") or name
