"""The pseudocylindrical layout: latitude bands, each only as wide as its circle on the sphere.

Bands lie side by side in one strip, (batch, channels, rows per band, sum of widths). The strip holds valid
pixels alone, so one convolution serves all bands and an ordinary batch norm is the paper's masked one.
"""

import math
from functools import lru_cache
from itertools import accumulate, product
from typing import NamedTuple

import torch
from torch import Tensor

from vrqa.sphere.pixel_map import PixelMap

WIDTH_STEPS = 64


def band_widths(bands: int, width: int) -> tuple[int, ...]:
    """Widths of `bands` equal latitude bands of an ERP frame, north to south."""
    latitudes = (math.pi * (0.5 - (band + 0.5) / bands) for band in range(bands))
    steps = (math.ceil(WIDTH_STEPS * math.cos(latitude)) for latitude in latitudes)
    return tuple(max(1, math.floor(step * width / WIDTH_STEPS + 0.5)) for step in steps)


def _positions(source: int, target: int) -> Tensor:
    return (torch.arange(target, dtype=torch.float64) + 0.5) * source / target - 0.5


@lru_cache(maxsize=256)
@torch.inference_mode(False)  # what validation computes first, training uses later
def _catmull_rom(source: int, target: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The (source, target) matrix of circular Catmull-Rom resampling."""
    position = _positions(source, target)
    left, u = position.floor().long(), position % 1
    taps = [-u + 2 * u**2 - u**3, 2 - 5 * u**2 + 3 * u**3, u + 4 * u**2 - 3 * u**3, u**3 - u**2]
    matrix = torch.zeros(source, target, dtype=torch.float64)
    for offset, weight in enumerate(taps, start=-1):
        matrix.index_put_(((left + offset) % source, torch.arange(target)), weight / 2, accumulate=True)
    return matrix.to(device, dtype)


def slice_bands(erp: Tensor, widths: tuple[int, ...]) -> Tensor:
    """(batch, channels, height, width) to a strip."""
    bands = zip(erp.contiguous().chunk(len(widths), dim=2), widths, strict=True)
    return torch.cat([band @ _catmull_rom(erp.shape[3], width, erp.device, erp.dtype) for band, width in bands], dim=3)


def unslice_bands(strip: Tensor, widths: tuple[int, ...], width: int) -> Tensor:
    """A strip back to an ERP map of the given width."""
    bands = strip.split(list(widths), dim=3)
    return torch.cat([band @ _catmull_rom(band.shape[3], width, band.device, band.dtype) for band in bands], dim=2)


class Window(NamedTuple):
    """How to pad a strip for one kernel size and stride, and how to keep the valid columns of the result."""

    pad: PixelMap
    crop: PixelMap
    widths: tuple[int, ...]  # after the stride


def _padding(widths: tuple[int, ...], rows: int, pad: int, spans: list[int], device: torch.device) -> PixelMap:
    """Columns wrap around. Extra rows are interpolated from the next band, or from the far side of a pole."""
    starts, total = [0, *accumulate(widths)], len(widths) * rows
    sources, weights = [], []
    for row, (band, span) in product(range(-pad, rows + pad), enumerate(spans)):
        source_row = band * rows + row
        past_pole = not 0 <= source_row < total
        owner, own_row = divmod((-1 - source_row) % total if past_pole else source_row, rows)
        columns = (torch.arange(span) - pad) % widths[band]
        position = _positions(widths[owner], widths[band])[columns] + past_pole * widths[owner] / 2
        ends = position.floor().long()[:, None] + torch.arange(2)
        sources.append(ends % widths[owner] + starts[owner] + own_row * starts[-1])
        weights.append(1 - (position[:, None] - ends).abs())
    shape = (rows + 2 * pad, sum(spans), 2)
    return PixelMap(torch.cat(sources).view(shape), torch.cat(weights).view(shape), rows * starts[-1], device)


@lru_cache(maxsize=128)
@torch.inference_mode(False)
def window(widths: tuple[int, ...], rows: int, pad: int, stride: int, device: torch.device) -> Window:
    narrowed = tuple(math.ceil(width / stride) for width in widths)
    # Filler columns start every band on a multiple of the stride.
    spans = [math.ceil((width + 2 * pad) / stride) * stride for width in widths]
    offsets = zip(accumulate([0, *spans[:-1]]), narrowed, strict=True)
    valid = torch.cat([torch.arange(width) + offset // stride for offset, width in offsets])
    result_rows, result_columns = math.ceil(rows / stride), math.ceil((sum(spans) - 2 * pad) / stride)
    kept = (torch.arange(result_rows)[:, None] * result_columns + valid)[..., None]
    crop = PixelMap(kept, torch.ones(kept.shape), result_rows * result_columns, device)
    return Window(_padding(widths, rows, pad, spans, device), crop, narrowed)
