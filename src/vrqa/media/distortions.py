"""Faults applied to (height, width, 3) uint8 frames. Lengths are in pixels."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from vrqa.sphere.geometry import direction, erp_rays
from vrqa.sphere.sampling import resize


def _convolve(frame: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return cv2.filter2D(frame, -1, (kernel / kernel.sum()).astype(np.float32))


def blur(frame: np.ndarray, sigma: float, rng: Generator) -> np.ndarray:
    margin = int(4 * sigma) + 1  # wrapped, so that blurring draws no seam
    wrapped = cv2.copyMakeBorder(frame, 0, 0, margin, margin, cv2.BORDER_WRAP)
    return np.ascontiguousarray(cv2.GaussianBlur(wrapped, (0, 0), sigma)[:, margin:-margin])


def motion(frame: np.ndarray, length: float, rng: Generator) -> np.ndarray:
    radius, angle = int(length) // 2, rng.uniform(0, np.pi)
    x, y = round(radius * np.cos(angle)), round(radius * np.sin(angle))
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    return _convolve(frame, cv2.line(kernel, (radius - x, radius - y), (radius + x, radius + y), 1.0))


def defocus(frame: np.ndarray, radius: float, rng: Generator) -> np.ndarray:
    offset = np.arange(-int(radius), int(radius) + 1)
    return _convolve(frame, np.hypot(offset[:, None], offset) <= radius)


def noise(frame: np.ndarray, sigma: float, rng: Generator) -> np.ndarray:
    """Luminance noise, which survives chroma subsampling."""
    grain = (rng.standard_normal(frame.shape[:2], np.float32) * sigma).round().astype(np.int16)
    return cv2.add(frame, cv2.merge([grain] * 3), dtype=cv2.CV_8U)


def poisson(frame: np.ndarray, photons_at_white: float, rng: Generator) -> np.ndarray:
    counts = rng.poisson(frame * (photons_at_white / 255))
    return (counts * (255 / photons_at_white)).clip(0, 255).round().astype(np.uint8)


def colour(frame: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """Jitter brightness and saturation by up to `amount`, and hue by up to 0.45 of that, in turns."""
    hue, saturation, value = cv2.split(cv2.cvtColor(frame, cv2.COLOR_RGB2HSV_FULL))
    hue_turns, more_saturation, more_value = rng.uniform(-amount, amount, 3)
    hue = hue + np.uint8(round(0.45 * hue_turns * 256) % 256)
    saturation = cv2.convertScaleAbs(saturation, alpha=1 + more_saturation)
    value = cv2.convertScaleAbs(value, alpha=1 + more_value)
    return cv2.cvtColor(cv2.merge([hue, saturation, value]), cv2.COLOR_HSV2RGB_FULL)


def jpeg(frame: np.ndarray, quality: float, rng: Generator) -> np.ndarray:
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, int(quality)])
    return cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


def downscale(frame: np.ndarray, factor: float, rng: Generator) -> np.ndarray:
    height, width = frame.shape[:2]
    return resize(resize(frame, round(width / factor), round(height / factor)), width, height)


def underexposure(frame: np.ndarray, kept_contrast: float, rng: Generator) -> np.ndarray:
    return cv2.convertScaleAbs(frame, alpha=kept_contrast)


def overexposure(frame: np.ndarray, kept_contrast: float, rng: Generator) -> np.ndarray:
    """Wash out towards white. A gain with clipping would leave a dark scene's VMAF unordered."""
    return cv2.convertScaleAbs(frame, alpha=kept_contrast, beta=255 * (1 - kept_contrast))


def stitching(frame: np.ndarray, shift: float, rng: Generator) -> np.ndarray:
    """The double image of two lenses that are blended out of register."""
    return cv2.addWeighted(frame, 0.5, np.roll(frame, round(shift), axis=1), 0.5, 0)


DISTORTIONS: dict[str, Callable[[np.ndarray, float, Generator], np.ndarray]] = {
    distort.__name__: distort
    for distort in (
        *(blur, motion, defocus, noise, poisson, colour),
        *(jpeg, downscale, underexposure, overexposure, stitching),
    )
}


def patch_mask(height: int, width: int, yaw_deg: float, pitch_deg: float, radius_deg: float) -> np.ndarray:
    """(height, width) weights of a disc on an ERP frame; its outer fifth fades out."""
    cosine = erp_rays(height, width) @ direction(yaw_deg, pitch_deg).astype(np.float32)
    distance = np.degrees(np.arccos(cosine.clip(-1, 1)))
    return ((radius_deg - distance) / (0.2 * radius_deg)).clip(0, 1)


def blend(clean: np.ndarray, distorted: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return cv2.blendLinear(distorted, clean, mask, 1 - mask)
