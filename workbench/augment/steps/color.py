"""Steps that change pixel values. Each treats a gray image as sensibly as a colour one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import cv2
import numpy as np

from workbench.augment.steps.step import CHANCE, Params, Ranged, Step, ToneStep, fractions, setting, uniform
from workbench.errors import WorkbenchError
from workbench.image import codec
from workbench.image.pixels import Image, Shape, to_pixels
from workbench.image.tones import Tones


@dataclass(frozen=True, repr=False)
class Brightness(Ranged, ToneStep):
    """Add up to `delta` to every value, or take it away."""

    delta: float = setting(0.2, 0, 1, unit="of the range")
    _parameter: ClassVar = ("delta", "brightness {:+z.2f}")

    def tone(self, tones: Tones, params: Params) -> None:
        tones.add(params["delta"])


@dataclass(frozen=True, repr=False)
class Contrast(Ranged, ToneStep):
    """Scale each channel's distance from its mean by a factor from `low` to `high`."""

    low: float = setting(0.8, 0, 10, unit="times", slider=(0, 3))
    high: float = setting(1.2, 0, 10, unit="times", slider=(0, 3))
    _parameter: ClassVar = ("factor", "contrast ×{:.2f}")

    def tone(self, tones: Tones, params: Params) -> None:
        tones.set_contrast(params["factor"])


@dataclass(frozen=True, repr=False)
class Saturation(Ranged, ToneStep):
    """Scale each pixel's distance from its gray by a factor from `low` to `high`."""

    low: float = setting(0.8, 0, 10, unit="times", slider=(0, 3))
    high: float = setting(1.2, 0, 10, unit="times", slider=(0, 3))
    _parameter: ClassVar = ("factor", "saturation ×{:.2f}")

    def tone(self, tones: Tones, params: Params) -> None:
        tones.saturate(params["factor"])


@dataclass(frozen=True, repr=False)
class Hue(Ranged):
    """Turn the colour wheel by up to `degrees` either way."""

    degrees: float = setting(10.0, 0, 180)
    _parameter: ClassVar = ("degrees", "hue {:+z.0f}°")

    def apply(self, image: Image, params: Params) -> Image:
        if image.shape[2] == 1:
            return image
        # HSV needs positive values, and a hue does not change when all channels are raised alike.
        lift = np.float32(1 - min(0, image.min()))
        hsv = cv2.cvtColor(image + lift, cv2.COLOR_RGB2HSV)
        hue = hsv[..., 0] + np.float32(params["degrees"] % 360)
        hsv[..., 0] = hue - np.float32(360) * (hue >= 360)
        turned = np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=hsv), np.float32)
        turned -= lift
        return turned


@dataclass(frozen=True, repr=False)
class Greyscale(ToneStep):
    """Take the colour out. The number of channels stays."""

    is_random: ClassVar = False

    def tone(self, tones: Tones, params: Params) -> None:
        tones.saturate(0)

    def describe(self, params: Params) -> str:
        return "gray"


@dataclass(frozen=True, repr=False)
class Blur(Ranged):
    """Gaussian blur, with a standard deviation of up to `sigma`."""

    sigma: float = setting(1.5, 0, 50, unit="pixels", slider=(0, 10))
    _parameter: ClassVar = ("sigma", "blur {:.1f} px")

    @property
    def _range(self) -> tuple[float, float]:
        return 0, self.sigma

    def apply(self, image: Image, params: Params) -> Image:
        if params["sigma"] < 0.01:
            return image
        return np.asarray(cv2.GaussianBlur(image, (0, 0), params["sigma"]), np.float32).reshape(image.shape)


@dataclass(frozen=True, repr=False)
class Noise(Step):
    """Add Gaussian noise, with a standard deviation of up to `sigma`."""

    sigma: float = setting(0.05, 0, 1, unit="of the range", slider=(0, 0.5))
    is_random: ClassVar = True

    def draw(self, seed: int, shape: Shape) -> Params:
        return {"sigma": uniform(seed, 0, self.sigma), "seed": seed}

    def apply(self, image: Image, params: Params) -> Image:
        noise = np.random.default_rng(params["seed"]).standard_normal(image.shape, np.float32)
        noise *= np.float32(params["sigma"])
        noise += image
        return noise

    def describe(self, params: Params) -> str:
        return f"noise {params['sigma']:.2f}"

    def extremes(self, shape: Shape) -> list[Params]:
        return [{"sigma": self.sigma, "seed": 0}]


@dataclass(frozen=True, repr=False)
class JpegQuality(Ranged):
    """Add the artefacts of saving as JPEG, at a quality from `low` to `high`."""

    low: int = setting(40, 1, 100)
    high: int = setting(95, 1, 100)
    _parameter: ClassVar = ("quality", "JPEG {:.0f}")

    def apply(self, image: Image, params: Params) -> Image:
        saved = codec.decode(codec.encode(to_pixels(image, 0, 1), "jpeg", round(params["quality"])))
        # What lies outside 0 to 1 cannot be saved, and is added back: only Clip clips.
        return saved * np.float32(1 / 255) + (image - np.clip(image, 0, 1))


@dataclass(frozen=True, repr=False)
class Cutout(Step):
    """Set a rectangle to zero. Its sides are `fraction` of the image's."""

    fraction: float = setting(0.3, 0, 1, unit="of the side")
    p: float = field(default=0.5, kw_only=True, metadata=CHANCE)
    is_random: ClassVar = True

    def draw(self, seed: int, shape: Shape) -> Params:
        height, width = round(self.fraction * shape[0]), round(self.fraction * shape[1])
        down, across = fractions(seed, 2)
        top, left = int(down * (shape[0] - height + 1)), int(across * (shape[1] - width + 1))
        return {"top": top, "left": left, "height": height, "width": width}

    def apply(self, image: Image, params: Params) -> Image:
        cut, top, left = image.copy(), params["top"], params["left"]
        cut[top : top + params["height"], left : left + params["width"]] = 0
        return cut

    def describe(self, params: Params) -> str:
        return f"hole at {params['left']}, {params['top']}"

    def extremes(self, shape: Shape) -> list[Params]:
        return super().extremes(shape)[:2]


@dataclass(frozen=True, repr=False)
class Fixed(Step):
    """A step that sets the range of values, for every image alike."""

    is_certain: ClassVar = True
    is_random: ClassVar = False

    def describe(self, params: Params) -> str:
        return ""


@dataclass(frozen=True, repr=False)
class Clip(Fixed, ToneStep):
    """Bring values back into 0 to 1."""

    def tone(self, tones: Tones, params: Params) -> None:
        tones.clips = True


@dataclass(frozen=True, repr=False)
class Standardize(Fixed, ToneStep):
    """Give each image mean 0 and deviation 1, as `tf.image.per_image_standardization` does."""

    rescales: ClassVar = True

    def tone(self, tones: Tones, params: Params) -> None:
        tones.standardize()


@dataclass(frozen=True, repr=False)
class Normalize(Fixed):
    """Subtract `mean` and divide by `std`: one number each, or three. The default is ImageNet's."""

    mean: float | tuple[float, ...] = setting((0.485, 0.456, 0.406), -1000, 1000, slider=(0, 1))
    std: float | tuple[float, ...] = setting((0.229, 0.224, 0.225), 0.001, 1000, slider=(0.01, 1))
    rescales: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not {np.size(self.mean), np.size(self.std)} <= {1, 3}:
            raise WorkbenchError(f"{self!r} needs one number or three, for mean and for std.")

    def for_channels(self, channels: int) -> tuple[list[float], list[float]]:
        means, stds = (np.resize(values, 3) for values in (self.mean, self.std))
        return (means.tolist(), stds.tolist()) if channels == 3 else ([means.mean()], [stds.mean()])

    def apply(self, image: Image, params: Params) -> Image:
        means, stds = self.for_channels(image.shape[2])
        return _scaled(image, [1 / std for std in stds], [-mean / std for mean, std in zip(means, stds, strict=True)])


def _scaled(image: Image, factors: Sequence[float], offsets: Sequence[float]) -> Image:
    """Channel by channel, in one pass. NumPy is many times slower over a last axis of three."""
    matrix = np.zeros((len(factors), len(factors) + 1), np.float32)
    for channel, factor in enumerate(factors):
        matrix[channel, channel], matrix[channel, -1] = factor, offsets[channel]
    return np.asarray(cv2.transform(image, matrix), np.float32).reshape(image.shape)
