"""Still pictures, and frames already in memory."""

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vrqa.errors import VrqaError
from vrqa.media.base import MAX_PIXELS, Media, Tags, check_size
from vrqa.sphere.sampling import resize

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "JPEG2000")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # check_size has the limit


class Frames(Media):
    """(frames, height, width, 3) uint8 pixels, one frame a second."""

    def __init__(self, pixels: np.ndarray, tags: Tags | None = None) -> None:
        self.pixels, self.tags = pixels, tags or Tags()
        self.height, self.width = pixels.shape[1:3]
        self.duration = float(len(pixels)) if len(pixels) > 1 else 0.0
        self.frame_times = self.key_times = [float(second) for second in range(len(pixels))]

    def frames(self, times: Sequence[float], size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        for time in times:
            frame = self.pixels[min(int(time), len(self.pixels) - 1)]
            yield resize(frame, *size) if size else frame


def open_picture(path: Path) -> Frames:
    try:
        with Image.open(path, formats=FORMATS) as image:
            check_size(path, *image.size)
            tags = _photo_sphere_tags(image.info.get("xmp", b""))
            ImageOps.exif_transpose(image, in_place=True)
            return Frames(_rgb(image, path)[None], tags)
    except Image.DecompressionBombError as error:
        raise VrqaError(f"{path}: past the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise VrqaError(f"{path}: not a picture in one of the formats {', '.join(FORMATS)}") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise VrqaError(f"{path}: damaged picture ({error})") from error


def _rgb(image: Image.Image, path: Path) -> np.ndarray:
    if image.mode in ("F", "I"):
        raise VrqaError(f"{path}: 32-bit samples have no set brightness; export it with 8 or 16 bits")
    if image.mode.startswith("I;16"):  # Pillow would clip 16-bit grey, not scale it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _photo_sphere_tags(xmp: bytes | str) -> Tags:
    fields = dict(re.findall(r"GPano:(\w+)(?:=\\?[\"']|>)([\w.]+)", str(xmp)))
    for side in ("Width", "Height"):
        part, whole = fields.get(f"CroppedAreaImage{side}Pixels", ""), fields.get(f"FullPano{side}Pixels", "")
        if part.isdigit() and whole.isdigit() and int(part) < 0.98 * int(whole):
            return Tags("partial panorama")
    return Tags(fields.get("ProjectionType", "").lower() or None)
