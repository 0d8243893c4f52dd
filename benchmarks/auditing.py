"""How many planted faults `audit` finds, and what it says of the flowers as they are.

    python -m benchmarks.auditing

The faults are made with Pillow, and not with the code that the audit uses.
"""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

import workbench as wb
from workbench import samples

EACH = 20


def scaled(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)), Image.Resampling.LANCZOS)


def saved(image: Image.Image, quality: int = 90) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


# For each fault: the finding that should name it, and the planted file from a photo and its bytes.
FAULTS = {
    "copy": ("duplicate", lambda image, data: data),
    "copy in another class": ("label-conflict", lambda image, data: data),
    "copy in the other split": ("split-leak", lambda image, data: saved(scaled(image, 0.7))),
    "half the size": ("near-duplicate", lambda image, data: saved(scaled(image, 0.5))),
    "enlarged by half": ("near-duplicate", lambda image, data: saved(scaled(image, 1.5))),
    "saved at quality 30": ("near-duplicate", lambda image, data: saved(image, 30)),
    "squashed to a square": ("near-duplicate", lambda image, data: saved(image.resize((224, 224)))),
    "a tenth as bright": ("low-quality", lambda image, data: saved(ImageEnhance.Brightness(image).enhance(0.1))),
    "blank": ("low-quality", lambda image, data: saved(Image.new("RGB", image.size, image.getpixel((9, 9))))),
    "blurred by 2% of its width": (
        "low-quality",
        lambda image, data: saved(image.filter(ImageFilter.GaussianBlur(image.width / 50))),
    ),
    "blurred by 1% of its width": (
        "low-quality",
        lambda image, data: saved(image.filter(ImageFilter.GaussianBlur(image.width / 100))),
    ),
    "a tenth the size": ("low-quality", lambda image, data: saved(scaled(image, 0.1))),
}


def main() -> None:
    flowers = samples.flowers()
    with tempfile.TemporaryDirectory() as work:
        print("As they are:", wb.audit(wb.convert(flowers, f"{work}/plain", progress=False), progress=False), sep="\n")
        train = Path(shutil.copytree(flowers.path, f"{work}/planted/train", copy_function=shutil.copyfile))
        for folder in (train, *train.glob("*/")):
            folder.chmod(0o755)
        paths, names = sorted(train.glob("*/*.jpg")), flowers.class_names
        chosen = iter(np.random.default_rng(0).permutation(len(paths)))
        for fault, (kind, make) in FAULTS.items():
            for number in range(EACH):
                path = paths[next(chosen)]
                name = names[names.index(path.parent.name) - (kind == "label-conflict")]
                target = train.with_name("val" if kind == "split-leak" else "train") / name / f"{fault}-{number}.jpg"
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(make(Image.open(path).convert("RGB"), path.read_bytes()))
        records = wb.convert(train.parent, f"{work}/records", progress=False)
        findings = wb.audit(records, progress=False)
        print("\n| Planted | Finding | Found |\n|---|---|---|")
        for fault, (kind, _) in FAULTS.items():
            named = {index for finding in findings if finding.kind == kind for index in finding.records}
            print(f"| {fault} | {kind} | {len(records.filter(filename=f'/{fault}-').select(named))} of {EACH} |")


if __name__ == "__main__":
    main()
