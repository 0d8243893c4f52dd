"""What a competent user would write without the workbench."""

import io
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from workbench._util.limits import cores
from workbench.backend import keras, tf

BATCH, SIDE = 32, 227

PLAIN_SCRIPT = """
import pathlib, random, sys
import tensorflow as tf
paths = sorted(pathlib.Path(sys.argv[1]).glob("*/*.jpg"))
names = sorted({path.parent.name for path in paths})
random.shuffle(paths)
with tf.io.TFRecordWriter(sys.argv[2]) as writer:
    for path in paths:
        image = tf.train.Feature(bytes_list=tf.train.BytesList(value=[path.read_bytes()]))
        label = tf.train.Feature(int64_list=tf.train.Int64List(value=[names.index(path.parent.name)]))
        writer.write(tf.train.Example(features={"feature": {"image": image, "label": label}}).SerializeToString())
"""


def _example(image: bytes, **numbers: int) -> bytes:
    example = tf.train.Example()  # filling one message in place is quicker than nesting constructors
    example.features.feature["image"].bytes_list.value.append(image)
    for key, number in numbers.items():
        example.features.feature[key].int64_list.value.append(number)
    return example.SerializeToString()


def _labelled(folder: Path) -> list[tuple[Path, int]]:
    paths = sorted(folder.glob("*/*.jpg"))
    names = sorted({path.parent.name for path in paths})
    random.shuffle(paths)
    return [(path, names.index(path.parent.name)) for path in paths]


def pillow_loop(folder: Path, out: Path) -> None:
    with tf.io.TFRecordWriter(str(out)) as writer:
        for path, label in _labelled(folder):
            data = path.read_bytes()
            with Image.open(io.BytesIO(data)) as image:
                image.load()
                writer.write(_example(data, label=label, height=image.height, width=image.width))


def opencv_loop(folder: Path, out: Path) -> None:
    with tf.io.TFRecordWriter(str(out)) as writer:
        for path, label in _labelled(folder):
            pixels = cv2.resize(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), (224, 224))
            writer.write(_example(pixels.tobytes(), label=label, height=224, width=224))


def example_for_each_record(binary: Path, out: Path) -> None:
    with tf.io.TFRecordWriter(str(out)) as writer, binary.open("rb") as file:
        while record := file.read(3073):
            writer.write(_example(record[1:], label=record[0]))


def classic_tf_data(shards: list[str]) -> tf.data.Dataset:
    description = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }

    def load(record):
        parsed = tf.io.parse_single_example(record, description)
        image = tf.image.random_crop(tf.io.decode_jpeg(parsed["image/encoded"], 3), (SIDE, SIDE, 3))
        image = tf.image.convert_image_dtype(tf.image.random_flip_left_right(image), tf.float32)
        image = tf.image.random_contrast(tf.image.random_brightness(image, 63 / 255), 0.2, 1.8)
        return tf.image.per_image_standardization(image), parsed["image/class/label"]

    records = tf.data.TFRecordDataset(shards, num_parallel_reads=tf.data.AUTOTUNE).shuffle(1000)
    return records.map(load, num_parallel_calls=tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)


def classic_keras_layers(folder: Path) -> tf.data.Dataset:
    layers = keras.layers
    steps = keras.Sequential(
        [
            layers.RandomCrop(SIDE, SIDE),
            layers.RandomFlip("horizontal"),
            layers.RandomBrightness(63 / 255),
            layers.RandomContrast(0.8),
        ]
    )

    def distort(images, labels):
        return tf.image.per_image_standardization(steps(images, training=True)), labels

    batches = keras.utils.image_dataset_from_directory(folder, image_size=(256, 256), batch_size=BATCH, verbose=False)
    return batches.map(distort, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def albumentations_epoch(folder: Path):
    """Returns a function that yields one epoch's batches. It reads files, as its documentation does."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or it asks the network for news
    import albumentations as alb

    steps = alb.Compose(
        [
            alb.Affine(scale=(0.9, 1.1), rotate=(-20, 20), keep_ratio=True, p=1),
            alb.RandomCrop(SIDE, SIDE),
            alb.HorizontalFlip(),
            alb.ColorJitter(0.2, 0.2, 0.2, 0, p=1),
            alb.ToFloat(),
        ]
    )

    def batch(items):
        images = [steps(image=cv2.imread(str(path), cv2.IMREAD_COLOR_RGB))["image"] for path, _ in items]
        return np.stack(images), np.array([label for _, label in items])

    def epoch():
        items = _labelled(folder)
        with ThreadPoolExecutor(cores()) as pool:
            yield from pool.map(batch, (items[start : start + BATCH] for start in range(0, len(items), BATCH)))

    return epoch


def matplotlib_grid(shards: list[str]) -> bytes:
    """Build the pipeline anew, as after a changed setting, and draw 16 of its images."""
    from matplotlib.figure import Figure

    images, labels = next(iter(classic_tf_data(shards)))
    figure, png = Figure((8, 8), dpi=100), io.BytesIO()
    for axes, image, label in zip(figure.subplots(4, 4).flat, images.numpy(), labels.numpy(), strict=False):
        axes.imshow(np.clip(image / 5 + 0.5, 0, 1))
        axes.set_title(str(label))
        axes.axis("off")
    figure.savefig(png, format="png")
    return png.getvalue()
