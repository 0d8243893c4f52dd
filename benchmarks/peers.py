"""What a competent user would write without the workbench."""

import io
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.loaders import BATCH, SIDE, labelled
from workbench.backend import keras, tf

_FEATURES = {
    "image/encoded": tf.io.FixedLenFeature([], tf.string),
    "image/class/label": tf.io.FixedLenFeature([], tf.int64),
}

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


def pillow_loop(folder: Path, out: Path) -> None:
    with tf.io.TFRecordWriter(str(out)) as writer:
        for path, label in labelled(folder):
            data = path.read_bytes()
            with Image.open(io.BytesIO(data)) as image:
                image.load()
                writer.write(_example(data, label=label, height=image.height, width=image.width))


def opencv_loop(folder: Path, out: Path) -> None:
    with tf.io.TFRecordWriter(str(out)) as writer:
        for path, label in labelled(folder):
            pixels = cv2.resize(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), (224, 224))
            writer.write(_example(pixels.tobytes(), label=label, height=224, width=224))


def example_for_each_record(binary: Path, out: Path) -> None:
    with tf.io.TFRecordWriter(str(out)) as writer, binary.open("rb") as file:
        while record := file.read(3073):
            writer.write(_example(record[1:], label=record[0]))


def _mapped(shards: list[str], load: Callable) -> tf.data.Dataset:
    records = tf.data.TFRecordDataset(shards, num_parallel_reads=tf.data.AUTOTUNE).shuffle(1000)
    return records.map(load, num_parallel_calls=tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)


def _decoded(record):
    parsed = tf.io.parse_single_example(record, _FEATURES)
    return tf.io.decode_jpeg(parsed["image/encoded"], 3), parsed["image/class/label"]


def with_generated_code(shards: list[str], source: str) -> tf.data.Dataset:
    """Read as the peers do, and augment with the code that a recipe wrote."""
    code: dict = {}
    exec(source, code)

    def load(record, seed):
        image, label = _decoded(record)
        return code["augment"](image, (seed, 0)), label

    records = tf.data.TFRecordDataset(shards, num_parallel_reads=tf.data.AUTOTUNE).shuffle(1000)
    seeded = tf.data.Dataset.zip(records, tf.data.Dataset.random(rerandomize_each_iteration=True))
    return seeded.map(load, num_parallel_calls=tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)


def warping_keras_layers(shards: list[str]) -> tf.data.Dataset:
    """The layers get whole batches, which is their quickest."""
    layers = keras.layers
    steps = keras.Sequential(
        [
            layers.RandomRotation(20 / 360, fill_mode="constant"),
            layers.RandomZoom(0.1, fill_mode="constant"),
            layers.RandomCrop(SIDE, SIDE),
            layers.RandomFlip("horizontal"),
            layers.RandomBrightness(0.2),
            layers.RandomContrast(0.2),
            layers.RandomSaturation((0.4, 0.6)),
            layers.Rescaling(1 / 255),
        ]
    )

    def distort(images, labels):
        return steps(tf.ensure_shape(images, (None, 256, 256, 3)), training=True), labels

    return _mapped(shards, _decoded).map(distort, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def classic_tf_data(shards: list[str]) -> tf.data.Dataset:
    def load(record):
        image, label = _decoded(record)
        image = tf.image.random_crop(image, (SIDE, SIDE, 3))
        image = tf.image.convert_image_dtype(tf.image.random_flip_left_right(image), tf.float32)
        image = tf.image.random_contrast(tf.image.random_brightness(image, 63 / 255), 0.2, 1.8)
        return tf.image.per_image_standardization(image), label

    return _mapped(shards, load)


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


def cropping_tf_data(shards: list[str]) -> tf.data.Dataset:
    """As TensorFlow's own ImageNet pipeline: choose the crop first, and decode only that."""

    def load(record):
        parsed = tf.io.parse_single_example(record, _FEATURES)
        shape = tf.io.extract_jpeg_shape(parsed["image/encoded"])
        size = tf.cast(tf.cast(tf.reduce_min(shape[:2]), tf.float32) * tf.sqrt(tf.random.uniform([], 0.5, 1)), tf.int32)
        top, left = (tf.random.uniform([], 0, shape[axis] - size + 1, tf.int32) for axis in (0, 1))
        image = tf.io.decode_and_crop_jpeg(parsed["image/encoded"], [top, left, size, size], channels=3)
        image = tf.image.random_flip_left_right(tf.image.resize(image, (SIDE, SIDE)) / 255)
        image = tf.image.random_contrast(tf.image.random_brightness(image, 0.1), 0.8, 1.2)
        return tf.clip_by_value(image, 0, 1), parsed["image/class/label"]

    records = tf.data.TFRecordDataset(shards, num_parallel_reads=tf.data.AUTOTUNE).shuffle(100)
    return records.map(load, num_parallel_calls=tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)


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
