"""Steps that change pixel values. Each works on gray images as well as on color ones."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench._util.options import setting
from workbench.augment.steps.step import CHANCE, Certain, Params, Ranged, Step, ToneStep, fraction, fractions
from workbench.data.catalog import prepared_image
from workbench.data.subsets import training_part
from workbench.errors import WorkbenchError, warn
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image import codec
from workbench.image.canvas import Tones
from workbench.image.pixels import Image, Pixels, Shape, as_floats, check_channels, to_pixels, with_channels

_MEASURED = 2000  # images that `Normalize.of` measures. Their mean is accurate to about 0.003

_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


@dataclass(frozen=True, repr=False)
class Brightness(Ranged, ToneStep):
    """Add one random amount to every value. Values may leave 0 to 1, so follow it with a Clip.

    Args:
        delta: The most that is added or subtracted, as a share of the range. From 0 to 1; 0.1 to 0.2 is usual.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> image = wb.Recipe([aug.Brightness(0.2)])([[0.5]])
        >>> 0.3 <= image.item() <= 0.7
        True
    """

    delta: float = setting(0.2, 0, 1, unit="of the range")
    _parameter = "delta"
    _caption = "brightness {delta:+z.2f}"

    def _tone(self, tones: Tones, params: Params) -> None:
        tones.add(params["delta"])


@dataclass(frozen=True, repr=False)
class _Factor(Ranged, ToneStep):
    """A step that scales some quality of the image by a random factor."""

    low: float = setting(0.8, 0, 10, unit="times", slider=(0, 3))
    high: float = setting(1.2, 0, 10, unit="times", slider=(0, 3))
    _parameter = "factor"


@dataclass(frozen=True, repr=False)
class Exposure(_Factor):
    """Multiply every value by one random factor, as more or less light does. Unlike Brightness, it keeps dark detail.

    Args:
        low: The smallest factor, from 0 to 10. 0.8 is usual.
        high: The largest factor, from `low` to 10. 1.2 is usual. Above 1, follow the step with a Clip.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Exposure(0.5, 0.5)])([[0.0, 0.5]]).ravel().tolist()
        [0.0, 0.25]
    """

    _caption = "exposure ×{factor:.2f}"

    def _tone(self, tones: Tones, params: Params) -> None:
        tones.multiply(params["factor"])


@dataclass(frozen=True, repr=False)
class Gamma(Ranged):
    """Raise every value to one random power. Below 1 it brightens and above 1 it darkens, while black and white stay.

    Args:
        low: The smallest power, from 0.1 to 10. 0.8 is usual.
        high: The largest power, from `low` to 10. 1.2 is usual.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Gamma(2, 2)])([[0.0, 0.5, 1.0]]).ravel().tolist()
        [0.0, 0.25, 1.0]
    """

    low: float = setting(0.8, 0.1, 10, slider=(0.2, 3))
    high: float = setting(1.2, 0.1, 10, slider=(0.2, 3))
    _parameter = "power"
    _caption = "gamma {power:.2f}"

    def apply(self, image: Image, params: Params) -> Image:
        return np.copysign(np.abs(image) ** np.float32(params["power"]), image)  # a negative value would give NaN


@dataclass(frozen=True, repr=False)
class Contrast(_Factor):
    """Scale each channel's distance from its mean by a random factor.

    Args:
        low: The smallest factor, from 0 to 10. 0 gives a flat image, and 0.8 is usual.
        high: The largest factor, from `low` to 10. 1.2 is usual.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Contrast(0.5, 0.5)])([[0.0, 1.0]]).ravel().tolist()
        [0.25, 0.75]
    """

    _caption = "contrast ×{factor:.2f}"

    def _tone(self, tones: Tones, params: Params) -> None:
        tones.set_contrast(params["factor"])


@dataclass(frozen=True, repr=False)
class Saturation(_Factor):
    """Make colors stronger or weaker: scale each pixel's distance from its gray by a random factor.

    Args:
        low: The smallest factor, from 0 to 10. 0 gives gray, and 0.8 is usual.
        high: The largest factor, from `low` to 10. 1.2 is usual.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Saturation(0.6, 1.4), aug.Clip(), aug.Resize(64)])(records[0].image).shape
        (64, 64, 3)
    """

    _caption = "saturation ×{factor:.2f}"

    def _tone(self, tones: Tones, params: Params) -> None:
        tones.saturate(params["factor"])


@dataclass(frozen=True, repr=False)
class Hue(Ranged):
    """Shift all colors around the color wheel by a random angle. Gray images stay as they are.

    Args:
        degrees: The largest angle either way, from 0 to 180. 10 is usual, and 120 makes red green.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> red = np.float32([[[1, 0, 0]]])
        >>> aug.Hue().apply(red, {"degrees": 120}).round().ravel().tolist()
        [0.0, 1.0, 0.0]
    """

    degrees: float = setting(10.0, 0, 180)
    _parameter = "degrees"
    _caption = "hue {degrees:+z.0f}°"

    def apply(self, image: Image, params: Params) -> Image:
        check_channels(image.shape[2])
        if image.shape[2] == 1:
            return image
        # HSV needs positive values, and a hue does not change when all channels are raised alike.
        lift = np.float32(1 - min(0, image.min()))
        hsv = cv2.cvtColor(image + lift, cv2.COLOR_RGB2HSV)
        hue = hsv[..., 0] + np.float32(params["degrees"] % 360)
        hsv[..., 0] = hue - np.float32(360) * (hue >= 360)  # as % 360, which is several times slower
        result = np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=hsv), np.float32)
        result -= lift
        return result


@dataclass(frozen=True, repr=False)
class Greyscale(ToneStep):
    """Make the image gray. The number of channels stays.

    Args:
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> red = [[[1.0, 0.0, 0.0]]]
        >>> print(wb.Recipe([aug.Greyscale()])(red))
        [[[0.299 0.299 0.299]]]
    """

    is_random: ClassVar = False
    _caption = "gray"

    def _tone(self, tones: Tones, params: Params) -> None:
        tones.saturate(0)


@dataclass(frozen=True, repr=False)
class Blur(Ranged):
    """Apply a Gaussian blur of random strength.

    Args:
        sigma: The largest standard deviation, in pixels, from 0 to 50. 1.5 suits images of 224 pixels.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(64), aug.Blur(0.5, p=0.2)])(records[0].image).shape
        (64, 64, 3)
    """

    sigma: float = setting(1.5, 0, 50, unit="pixels", slider=(0, 10))
    _parameter = "sigma"
    _caption = "blur {sigma:.1f} px"

    @property
    def _range(self) -> tuple[float, float]:
        return 0, self.sigma

    def apply(self, image: Image, params: Params) -> Image:
        if params["sigma"] < 0.01:
            return image
        return np.asarray(cv2.GaussianBlur(image, (0, 0), params["sigma"]), np.float32).reshape(image.shape)


@dataclass(frozen=True, repr=False)
class Noise(Step):
    """Add Gaussian noise of random strength.

    Args:
        sigma: The largest standard deviation, as a share of the range. From 0 to 1; 0.05 is usual.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(64), aug.Noise(0.05), aug.Clip()])(records[0].image).shape
        (64, 64, 3)
    """

    sigma: float = setting(0.05, 0, 1, unit="of the range", slider=(0, 0.5))
    is_random: ClassVar = True
    _caption = "noise {sigma:.2f}"

    def draw(self, seed: int, shape: Shape) -> Params:
        return {"sigma": self.sigma * fraction(seed), "seed": seed}

    def apply(self, image: Image, params: Params) -> Image:
        noise = np.random.default_rng(params["seed"]).standard_normal(image.shape, np.float32)
        noise *= np.float32(params["sigma"])
        noise += image
        return noise

    def extremes(self, shape: Shape) -> list[Params]:
        return [{"sigma": self.sigma, "seed": 0}]


@dataclass(frozen=True, repr=False)
class JpegQuality(Ranged):
    """Add the artifacts of saving as JPEG at a random quality.

    Args:
        low: The worst quality, from 1 to 100. 40 is usual.
        high: The best quality, from `low` to 100. 95 is usual.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(64), aug.JpegQuality(40, 95)])(records[0].image).shape
        (64, 64, 3)
    """

    low: int = setting(40, 1, 100)
    high: int = setting(95, 1, 100)
    _parameter = "quality"
    _caption = "JPEG {quality:.0f}"

    def apply(self, image: Image, params: Params) -> Image:
        check_channels(image.shape[2])
        jpeg = codec.encode(to_pixels(image, 0, 1), "jpeg", round(params["quality"]))
        saved = codec.decode(jpeg)
        # What lies outside 0 to 1 cannot be saved, and is added back: only Clip clips.
        return as_floats(saved) + (image - np.clip(image, 0, 1))


@dataclass(frozen=True, repr=False)
class Cutout(Step):
    """Set a rectangle at a random position to zero. By default half of the images get one.

    Args:
        fraction: The rectangle's sides, as a share of the image's. From 0 to 1; 0.3 is usual.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Cutout(0.5, p=1)])(np.ones((8, 8, 3))).mean().item()
        0.75
    """

    fraction: float = setting(0.3, 0, 1, unit="of the side")
    p: float = field(default=0.5, kw_only=True, metadata=CHANCE)
    is_random: ClassVar = True
    _caption = "hole at {left}, {top}"

    def draw(self, seed: int, shape: Shape) -> Params:
        height = round(self.fraction * shape[0])
        width = round(self.fraction * shape[1])
        down, across = fractions(seed, 2)
        top = int(down * (shape[0] - height + 1))
        left = int(across * (shape[1] - width + 1))
        return {"top": top, "left": left, "height": height, "width": width}

    def apply(self, image: Image, params: Params) -> Image:
        result = image.copy()
        from_corner = result[params["top"] :, params["left"] :]
        from_corner[: params["height"], : params["width"]] = 0
        return result

    def extremes(self, shape: Shape) -> list[Params]:
        return super().extremes(shape)[:2]  # the highest hole and the lowest


@dataclass(frozen=True, repr=False)
class Clip(Certain, ToneStep):
    """Bring values back into 0 to 1, after steps that change brightness, contrast or saturation.

    Args:
        p: Leave it at 1, since this step must be applied to every image.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Clip()])([[-0.25, 0.5, 1.25]]).ravel().tolist()
        [0.0, 0.5, 1.0]
    """

    def _tone(self, tones: Tones, params: Params) -> None:
        tones.clips = True


@dataclass(frozen=True, repr=False)
class Standardize(Certain, ToneStep):
    """Give each image mean 0 and standard deviation 1, as `tf.image.per_image_standardization` does.

    Args:
        p: Leave it at 1, since this step must be applied to every image.
        enabled: False switches the step off.

    Example:
        >>> image = wb.Recipe([aug.Standardize()])(records[0].image)
        >>> round(image.std().item(), 2)
        1.0
    """

    rescales: ClassVar = True

    def _tone(self, tones: Tones, params: Params) -> None:
        tones.standardize()


@dataclass(frozen=True, repr=False)
class Normalize(Certain):
    """Subtract a fixed mean and divide by a fixed standard deviation. The defaults are ImageNet's.

    Args:
        mean: One number, or three for red, green and blue, on the image's scale of 0 to 1.
        std: One number or three, on that scale, each at least 0.001.
        p: Leave it at 1, since this step must be applied to every image.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Normalize(0.5, 0.5)])([[0.0, 1.0]]).ravel().tolist()
        [-1.0, 1.0]
    """

    mean: float | tuple[float, ...] = setting((0.485, 0.456, 0.406), -1000, 1000, slider=(0, 1))
    std: float | tuple[float, ...] = setting((0.229, 0.224, 0.225), 0.001, 1000, slider=(0.01, 1))
    rescales: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not {np.size(self.mean), np.size(self.std)} <= {1, 3}:
            raise WorkbenchError(f"{self!r} needs one number or three, for mean and for std.")

    @classmethod
    def of(cls, data: DatasetLike) -> Self:
        """Make the step from the mean and the standard deviation of each channel in a dataset's training split.

        Every image counts equally, whatever its size. In a large split, 2,000 images are measured.

        Args:
            data: A dataset, or the path of one.

        Example:
            >>> len(aug.Normalize.of(records).mean)
            3
        """
        part, notes = training_part(open_dataset(data))
        for note in notes:
            warn(note)
        images = (prepared_image(part._catalog, (), index).decode() for index in part._spread(_MEASURED))
        figures = [cv2.meanStdDev(with_channels(image, part._catalog.channels)) for image in images]
        means, stds = np.swapaxes(figures, 0, 1)[..., 0] / 255  # each is images × channels
        variance = np.mean(stds**2, axis=0) + means.var(axis=0)  # within the images, and between them
        std = np.sqrt(variance).clip(min=0.001)
        return cls(means.mean(axis=0).squeeze().round(4), std.squeeze().round(4))

    def for_channels(self, channels: int) -> tuple[NDArray, NDArray]:
        """Return the mean and the deviation of each channel. A gray image gets their averages."""
        check_channels(channels)
        means = np.resize(self.mean, 3)
        stds = np.resize(self.std, 3)
        return (means, stds) if channels == 3 else (means.mean(keepdims=True), stds.mean(keepdims=True))

    def apply(self, image: Image, params: Params) -> Image:
        return normalized(image, *self.for_channels(image.shape[2]))


def normalized(image: Image, means: NDArray, stds: NDArray) -> Image:
    """Return `(image - means) / stds`. NumPy is many times slower over a last axis of three."""
    matrix = np.column_stack([np.diag(1 / stds), -means / stds])
    return np.asarray(cv2.transform(image, matrix), np.float32).reshape(image.shape)


# The steps below are defined on gray levels from black to white, as in Pillow and OpenCV. So each clips to 0 to 1.


@dataclass(frozen=True, repr=False)
class Sharpen(Ranged):
    """Sharpen by a random factor, as Pillow's `ImageEnhance.Sharpness` does. Values are clipped to 0 to 1.

    Args:
        low: The smallest factor, from 0 to 10. 1 changes nothing, and less than 1 smooths.
        high: The largest factor, from `low` to 10. 2 is usual.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(64), aug.Sharpen(1, 3)])(records[0].image).shape
        (64, 64, 3)
    """

    low: float = setting(1.0, 0, 10, unit="times", slider=(0, 5))
    high: float = setting(2.0, 0, 10, unit="times", slider=(0, 5))
    _parameter = "factor"
    _caption = "sharpness ×{factor:.2f}"

    def apply(self, image: Image, params: Params) -> Image:
        image = np.clip(image, 0, 1)
        smooth = cv2.filter2D(image, -1, _SMOOTHING).reshape(image.shape)
        return enhanced(image, smooth, params["factor"] - 1)


@dataclass(frozen=True, repr=False)
class Posterize(Ranged):
    """Keep a random number of each value's 8 bits, which leaves bands of flat color. Values are clipped to 0 to 1.

    Args:
        low: The fewest bits, from 1 to 8. 4 is usual.
        high: The most bits, from `low` to 8. 8 changes nothing.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> (255 * wb.Recipe([aug.Posterize(1, 1)])([[0.4, 0.9]])).round().ravel().tolist()
        [0.0, 128.0]
    """

    low: int = setting(4, 1, 8, unit="bits")
    high: int = setting(8, 1, 8, unit="bits")
    _parameter = "bits"
    _caption = "{bits} bits"

    def draw(self, seed: int, shape: Shape) -> Params:
        return {"bits": self.low + int((self.high - self.low + 1) * fraction(seed))}

    def apply(self, image: Image, params: Params) -> Image:
        dropped = 8 - params["bits"]
        return (_levels(image) >> dropped << dropped) / np.float32(255)


@dataclass(frozen=True, repr=False)
class Solarize(Ranged):
    """Invert the values above a random threshold. Values are clipped to 0 to 1.

    Args:
        low: The lowest threshold, from 0 to 1. 0 inverts all but black, and 0.5 is usual.
        high: The highest threshold, from `low` to 1. 1 changes nothing.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Solarize(0.5, 0.5)])([[0.25, 0.875]]).ravel().tolist()
        [0.25, 0.125]
    """

    low: float = setting(0.5, 0, 1, unit="of the range")
    high: float = setting(1.0, 0, 1, unit="of the range")
    _parameter = "threshold"
    _caption = "solarized from {threshold:.2f}"

    def apply(self, image: Image, params: Params) -> Image:
        image = np.clip(image, 0, 1)
        return np.where(image > params["threshold"], 1 - image, image)


@dataclass(frozen=True, repr=False)
class AutoContrast(Step):
    """Stretch each channel until it runs from 0 to 1. With `p=1`, evaluation does so too.

    Args:
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.AutoContrast()])([[0.25, 0.5, 0.75]]).ravel().tolist()
        [0.0, 0.5, 1.0]
    """

    is_random: ClassVar = False
    _caption = "autocontrast"

    def apply(self, image: Image, params: Params) -> Image:
        image = np.clip(image, 0, 1)
        low = image.min(axis=0).min(axis=0)
        high = image.max(axis=0).max(axis=0)
        return np.where(high > low, (image - low) / np.maximum(high - low, 1e-9), image)


@dataclass(frozen=True, repr=False)
class Equalize(Step):
    """Spread each channel's values evenly from 0 to 1, by their histogram. With `p=1`, evaluation does so too.

    Args:
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Equalize()])([[0.4, 0.5]]).ravel().tolist()
        [0.0, 1.0]
    """

    is_random: ClassVar = False
    _caption = "equalized"

    def apply(self, image: Image, params: Params) -> Image:
        return np.dstack([cv2.equalizeHist(plane) for plane in cv2.split(_levels(image))]) / np.float32(255)


@dataclass(frozen=True, repr=False)
class Clahe(Step):
    """Increase local contrast, by contrast-limited adaptive histogram equalization, as for X-rays and dim photos.

    It changes each pixel's gray and keeps its color. Values are clipped to 0 to 1. With `p=1`, evaluation does so too.

    Args:
        limit: OpenCV's clip limit: about how many times the contrast may grow. From 1 to 40; 2 to 4 is usual.
        tiles: How many tiles along each side get a histogram of their own. From 1 to 32; 8 is usual.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(64), aug.Clahe(2), aug.Flip()]).for_evaluation()[1]
        Clahe(limit=2, tiles=8)
    """

    limit: float = setting(2.0, 1, 40, unit="times", slider=(1, 10))
    tiles: int = setting(8, 1, 32, unit="a side", slider=(1, 16))
    is_random: ClassVar = False

    def apply(self, image: Image, params: Params) -> Image:
        check_channels(image.shape[2])
        gray = with_channels(image, 1)
        equalized = cv2.createCLAHE(self.limit, (self.tiles, self.tiles)).apply(_levels(gray))
        return np.clip(image + (as_floats(equalized).reshape(gray.shape) - gray), 0, 1)


def enhanced(image: Image, dull: NDArray | float, amount: float) -> Image:
    """Move an image away from its `dull` version, such as its gray copy. A negative amount moves toward it."""
    return np.clip(image + np.float32(amount) * (image - dull), 0, 1)


def _levels(image: Image) -> Pixels:
    return np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)
