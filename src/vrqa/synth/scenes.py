"""Procedural panoramas for the embedded demonstration: a sky, a ground and things on the horizon."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from vrqa.storage import stable_seed


@dataclass(frozen=True)
class Style:
    sky: tuple[int, int, int]
    ground: tuple[int, int, int]
    things: tuple[int, int, int]
    roughness: float  # amplitude kept from one noise octave to the next finer
    boxes: int
    blobs: int


STYLES = {
    "City": Style((150, 175, 210), (105, 105, 110), (150, 135, 125), 0.70, 45, 5),
    "Desert": Style((120, 170, 235), (205, 165, 110), (160, 115, 80), 0.75, 2, 25),
    "Forest": Style((175, 200, 215), (75, 95, 50), (55, 110, 55), 0.95, 0, 220),
    "Hall": Style((205, 195, 175), (140, 105, 75), (130, 130, 150), 0.55, 28, 12),
    "Night": Style((25, 30, 65), (45, 45, 55), (95, 85, 70), 0.75, 25, 30),
    "Others": Style((160, 180, 205), (120, 125, 95), (130, 125, 110), 0.80, 15, 60),
}


def _fractal_noise(height: int, roughness: float, rng: Generator) -> np.ndarray:
    """(height, 2·height) noise of unit variance that wraps at the seam."""
    field = np.zeros((height, 2 * height), np.float32)
    for octave in range(2, int(np.log2(height)) + 1):
        cells = np.tile(rng.standard_normal((2**octave, 2 ** (octave + 1)), np.float32), 3)
        layer = cv2.resize(cells, (6 * height, height), interpolation=cv2.INTER_CUBIC)
        field += layer[:, 2 * height : 4 * height] * roughness**octave
    return field / field.std()


def render_scene(category: str, index: int, width: int) -> np.ndarray:
    """A (width / 2, width, 3) uint8 ERP frame that depends on the arguments alone."""
    style, height = STYLES[category], width // 2
    rng = np.random.default_rng(stable_seed("scene", category, index))

    def tint(colour: tuple[int, int, int], spread: float) -> list[float]:
        return (np.array(colour) + rng.normal(0, spread) + rng.normal(0, spread / 2, 3)).clip(0, 255).tolist()

    rows = np.linspace(0, 1, height)[:, None]
    is_ground = rows > 0.5 + 0.03 * _fractal_noise(height, 0.5, rng)[0]
    scene = np.where(is_ground[..., None], tint(style.ground, 18), tint(style.sky, 18)).astype(np.uint8)
    for is_box in rng.permutation([True] * style.boxes + [False] * style.blobs):
        centre, colour = (
            (int(rng.integers(width)), int(rng.normal(0.5, 0.08) * height)),
            tint(style.things, 35),
        )
        across, up = (rng.uniform(0.01, [0.06, 0.16] if is_box else [0.05, 0.05]) * height + 1).astype(int).tolist()
        for x in (centre[0] - width, centre[0], centre[0] + width):
            if is_box:
                cv2.rectangle(scene, (x - across, centre[1] - up), (x + across, centre[1] + up // 3), colour, -1)
                for y in range(centre[1] - up + 2, centre[1], max(4, height // 40)):
                    cv2.line(scene, (x - across + 2, y), (x + across - 2, y), [1.5 * value for value in colour])
            else:
                cv2.ellipse(scene, (x, centre[1]), (across, up), 0, 0, 360, colour, -1, cv2.LINE_AA)
    texture = 20 * _fractal_noise(height, style.roughness, rng) * (4 * rows - 1).clip(0, 1)
    texture += 10 * _fractal_noise(height, 0.6, rng)
    texture *= np.sin(np.pi * rows) ** 0.5  # the poles are single points
    return (scene + texture[..., None]).clip(0, 255).astype(np.uint8)
