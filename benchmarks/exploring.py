"""What embeddings find: python -m benchmarks.exploring DATA [--foreign OTHER …] [--only labels copies outliers]

DATA is any labelled dataset. Wrong labels are planted in it and sought beside cleanlab, on the same features. Copies
are planted with Pillow. Images of the OTHER datasets are planted as outliers.
"""

import argparse
import io
import time

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import workbench as wb
from workbench.explore.embedding import Embeddings

NOISE, SEEDS, EACH = 0.1, 5, 20


def cleanlab_flags(vectors: np.ndarray, labels: np.ndarray, *, is_tuned: bool) -> np.ndarray:
    """As its docs advise: cross-validated probabilities from a classifier of one's choice."""
    from cleanlab.filter import find_label_issues
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import StandardScaler

    standard = StandardScaler().fit_transform(vectors)
    tries = [
        cross_val_predict(LogisticRegression(C=strength, max_iter=300), standard, labels, method="predict_proba")
        for strength in ((3e-4, 1e-3, 3e-3, 1e-2) if is_tuned else (1,))
    ]
    return find_label_issues(labels, min(tries, key=lambda one: log_loss(labels, one)), n_jobs=1)


def our_flags(space: Embeddings, labels: np.ndarray) -> np.ndarray:
    relabelled = wb.Arrays(np.zeros((len(labels), 2, 2, 3), np.uint8), labels)
    suspects = Embeddings(wb.open_dataset(relabelled), space.vectors, space._keys, []).suspect_labels(progress=False)
    return np.isin(range(len(labels)), suspects.indices)


def labels_row(space: Embeddings, name: str, flags) -> None:
    true = space.data._class_indices
    classes, standard = true.max() + 1, (space.vectors - space.vectors.mean(0)) / (space.vectors.std(0) + 1e-3)
    look_alike = np.argsort(np.corrcoef([standard[true == one].mean(0) for one in range(classes)]))[:, -2]
    scores = []
    for is_random in (True, False):
        for seed in range(SEEDS):
            random, given = np.random.default_rng(seed), true.copy()
            at = random.choice(len(true), round(NOISE * len(true)), replace=False)
            given[at] = (
                (true[at] + random.integers(1, classes, len(at))) % classes if is_random else look_alike[true[at]]
            )
            found = flags(given)
            scores.append(2 * found[at].sum() / (found.sum() + len(at)))
    cells = [f"{np.mean(part):.3f} ({min(part):.2f} to {max(part):.2f})" for part in (scores[:SEEDS], scores[SEEDS:])]
    print(f"| {name} | {' | '.join(cells)} | {flags(true).mean():.1%} |", flush=True)


def labels(space: Embeddings) -> None:
    print("\n| Finder | F1, random errors | F1, errors between look-alikes | Flagged as it is |\n|---|---|---|---|")
    labels_row(space, "`suspect_labels`", lambda given: our_flags(space, given))
    for name, is_tuned in (("cleanlab, tuned", True), ("cleanlab, scikit-learn's default", False)):
        labels_row(
            space, name, lambda given, is_tuned=is_tuned: cleanlab_flags(space.vectors, given, is_tuned=is_tuned)
        )


def cropped(image: Image.Image, share: float) -> Image.Image:
    left, top = 0.3 * (1 - share) * image.width, 0.6 * (1 - share) * image.height
    return image.crop((left, top, left + share * image.width, top + share * image.height))


def hue_turned(image: Image.Image, degrees: int) -> Image.Image:
    hue, *others = image.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda value: (value + degrees * 256 // 360) % 256), *others]).convert("RGB")


CHANGES = {
    "Mirrored": ImageOps.mirror,
    "Cropped to 80% of each side": lambda image: cropped(image, 0.8),
    "Cropped to 60% of each side": lambda image: cropped(image, 0.6),
    "Mirrored, cropped to 80% and squared": lambda image: cropped(ImageOps.mirror(image), 0.8).resize((224, 224)),
    "Brighter by 30%": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "Hue turned by 40°": lambda image: hue_turned(image, 40),
    "Gray": lambda image: image.convert("L"),
}


def as_jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def with_planted(data: wb.Dataset, planted: list) -> Embeddings:
    return wb.embed([data, wb.Arrays(planted)], progress=False)


def copies(data: wb.Dataset) -> None:
    originals = np.random.default_rng(0).choice(len(data), (len(CHANGES), EACH), replace=False).tolist()
    planted = [
        as_jpeg(change(Image.fromarray(data[at].image.squeeze()).convert("RGB")))
        for change, some in zip(CHANGES.values(), originals, strict=True)
        for at in some
    ]
    space, began = with_planted(data, planted), time.perf_counter()
    pairs = {pair[:2] for pair in space.copies(progress=False)}
    print(f"\n| Planted, {EACH} of each | Found |\n|---|---|")
    for row, (name, some) in enumerate(zip(CHANGES, originals, strict=True)):
        print(f"| {name} | {sum((at, len(data) + row * EACH + n) in pairs for n, at in enumerate(some))} |")
    own = sorted(pair for pair in pairs if pair[1] < len(data))
    print(f"\nIn {time.perf_counter() - began:.0f} s. Of the dataset's own, {len(own)} pairs: {own[:40]}")


def outliers(data: wb.Dataset, others: list[str]) -> None:
    print("\n| Planted, 5 at a time | Found | Others flagged, at most |\n|---|---|---|")
    for path in others:
        foreign, found, flagged = wb.open_dataset(path), 0, 0
        for some in np.random.default_rng(0).choice(len(foreign), (4, 5), replace=False).tolist():
            far = with_planted(data, [foreign[at].image for at in some]).outliers(progress=False).indices
            found, flagged = found + (far >= len(data)).sum(), max(flagged, (far < len(data)).sum())
        print(f"| {foreign.path.name} | {found} of 20 | {flagged} of {len(data):,} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--foreign", nargs="*", default=[])
    parser.add_argument("--only", nargs="*", default=["labels", "copies", "outliers"])
    arguments, began = parser.parse_args(), time.perf_counter()
    space = wb.embed(arguments.data, progress=False)
    print(f"{space}, in {time.perf_counter() - began:.0f} s")
    if "labels" in arguments.only:
        labels(space)
    if "copies" in arguments.only:
        copies(space.data)
    if "outliers" in arguments.only:
        outliers(space.data, arguments.foreign)


if __name__ == "__main__":
    main()
