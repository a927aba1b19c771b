"""Viewports, decoding and preparation."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import equilib
import numpy as np
import pandas as pd
import py360convert
import torch

from benchmarks.speed.timing import Row, Setup, check_close, clip, scene, timed
from vrqa.data.cache import cached_clips
from vrqa.data.manifest import make_dataset
from vrqa.media.video import Video
from vrqa.models.specs import EncoderSpec, ViewSpec
from vrqa.sphere import sampling
from vrqa.sphere.geometry import GRID, viewport_rays
from vrqa.storage import cache_root

STARTS = [(-110.2, -0.1), (-13.2, -1.7)]


def _viewport_maps(width: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For `cv2.remap`, with the angles worked out once for each pitch."""
    forward, right, up = np.moveaxis(viewport_rays(90, 224), -1, 0)
    by_pitch = {}
    for pitch in np.unique(GRID[:, 1]):
        cosine, sine = np.float32([np.cos(np.radians(pitch)), np.sin(np.radians(pitch))])
        ahead, above = forward * cosine - up * sine, forward * sine + up * cosine
        rows = (0.5 - np.arctan2(above, np.hypot(ahead, right)) / np.pi) * (width // 2) - 0.5
        by_pitch[pitch] = (np.arctan2(right, ahead) / (2 * np.pi) + 0.5) * width - 0.5, rows.clip(0, width // 2 - 1)
    return [((by_pitch[pitch][0] + np.float32(yaw / 360 * width)) % width, by_pitch[pitch][1]) for yaw, pitch in GRID]


def _viewport_rows(name: str, frame: np.ndarray) -> Iterator[Row]:
    def with_remap(maps: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        small = frame
        while small.shape[1] > 1024:  # as ours must, or fine detail would alias
            small = cv2.resize(small, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return np.stack([cv2.remap(small, *one, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP) for one in maps])

    def with_py360convert() -> np.ndarray:
        return np.stack([py360convert.e2p(frame, 90, yaw, pitch, (224, 224)) for yaw, pitch in GRID])

    def with_equilib() -> torch.Tensor:
        planes = torch.from_numpy(frame).permute(2, 0, 1)[None].float().contiguous()
        poses = ({"roll": 0, "pitch": -np.radians(pitch), "yaw": -np.radians(yaw)} for yaw, pitch in GRID)
        return torch.cat([equilib.equi2pers(planes, [pose], 224, 224, 90, clip_output=False) for pose in poses])

    def ours(is_first: bool) -> np.ndarray:
        if is_first:
            sampling._viewport_grid.cache_clear()
            sampling._viewport_maps.cache_clear()
        return sampling.viewports(frame, GRID, 90, 224)

    (py360_s, theirs), (equilib_s, _), kept = timed(with_py360convert, 3), timed(with_equilib), _viewport_maps(1024)
    check_close(ours(True), theirs, 6, "pixels")
    for call, maps, target in (("first", lambda: _viewport_maps(1024), 2), ("later", lambda: kept, 1)):
        ours_s, views = timed(lambda call=call: ours(call == "first"), 25)
        remap_s, remapped = timed(lambda maps=maps: with_remap(maps()), 25)
        note = f"cv2.remap {remap_s:.4f} s, py360convert {py360_s:.3f} s, equilib {equilib_s:.3f} s; "
        note += check_close(views, remapped, 1, "pixels")
        yield Row(f"viewports-{name}-{call}", ours_s, min(remap_s, py360_s, equilib_s), target, note)


def viewport_rows(setup: Setup) -> Iterator[Row]:
    for name, width in (("2K", 2048), ("8K", 8192)):
        yield from _viewport_rows(name, scene(width))


def opencv_each_second(path: Path, seconds: int) -> list[np.ndarray]:
    capture, frames = cv2.VideoCapture(str(path)), []
    step = round(capture.get(cv2.CAP_PROP_FPS))
    for count in range((seconds - 1) * step + 1):
        capture.grab()
        if count % step == 0:
            frames.append(cv2.resize(capture.retrieve()[1], (1024, 512), interpolation=cv2.INTER_AREA))
    return frames


def _reference_frames(path: Path) -> None:
    with av.open(str(path)) as container:
        decoder = container.streams.video[0].codec_context
        decoder.thread_type, decoder.skip_frame = "AUTO", "NONREF"
        for _ in container.decode(video=0):
            pass


def decoding_rows(setup: Setup) -> Iterator[Row]:
    from torchcodec.decoders import VideoDecoder  # which needs FFmpeg's shared libraries
    from torchcodec.transforms import Resize

    path = clip(setup.folder, 3840)

    def with_torchcodec() -> torch.Tensor:
        decoder = VideoDecoder(path, dimension_order="NHWC", num_ffmpeg_threads=0, transforms=[Resize((512, 1024))])
        return decoder.get_frames_at(list(range(0, 600, 30))).data

    ours_s, ours = timed(lambda: list(Video(path).frames(range(20), (1024, 512))), 3)
    (opencv_s, theirs), (torchcodec_s, also) = timed(lambda: opencv_each_second(path, 20), 3), timed(with_torchcodec, 3)
    check_close(ours, also, 6, "pixels")
    note = f"OpenCV {opencv_s:.2f} s, torchcodec {torchcodec_s:.2f} s, "
    note += f"the reference frames alone {timed(lambda: _reference_frames(path), 3)[0]:.2f} s; "
    note += check_close(np.stack(ours)[..., ::-1], np.stack(theirs), 6, "pixels")
    yield Row("frame-a-second-4K", ours_s, min(opencv_s, torchcodec_s), 1.5, note)


def _rotation_maps(yaw: float, pitch: float) -> tuple[np.ndarray, np.ndarray]:
    longitude, latitude = np.meshgrid(
        (np.arange(1024) + 0.5) * np.pi / 512 - np.pi, np.pi / 2 - (np.arange(512) + 0.5) * np.pi / 512
    )
    x, y, z = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)
    tilt = np.radians(pitch)
    x, z = x * np.cos(tilt) - z * np.sin(tilt), x * np.sin(tilt) + z * np.cos(tilt)
    columns = (np.arctan2(y, x) + np.radians(yaw) + np.pi) * 512 / np.pi - 0.5
    return columns.astype(np.float32), ((np.pi / 2 - np.arcsin(z)) * 512 / np.pi - 0.5).clip(0, 511).astype(np.float32)


def preparation_rows(setup: Setup) -> Iterator[Row]:
    paths = [clip(setup.folder, 3840), clip(setup.folder, 1920)]
    columns = ["path", "yaw", "pitch", "duration"]
    table = pd.DataFrame(
        [(path.name, *start, seconds) for path in paths for start in STARTS for seconds in (7, 15)], columns=columns
    )
    items = make_dataset(
        "", table.assign(mos=table.index, projection="equirectangular", stereo="mono"), setup.folder, "", ""
    ).items

    def ours() -> np.ndarray:
        shutil.rmtree(cache_root() / "frames", ignore_errors=True)
        clips = cached_clips(items, ViewSpec(), EncoderSpec(frozen=False), torch.device("cpu"), augment=True)
        return clips.take(np.array([len(items) - 1]))[0, -1, 0].numpy()

    def peer() -> np.ndarray:
        maps = [_rotation_maps(*start) for start in STARTS]
        for path in paths:
            frames = opencv_each_second(path, 15)
            for one in maps:
                turned = [cv2.remap(frame, *one, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP) for frame in frames]
                np.save(setup.folder / "turned.npy", turned)
        return turned[12][..., ::-1]

    (ours_s, mine), (peer_s, theirs) = timed(ours, 2), timed(peer, 2)
    yield Row("prepare-both-starts", ours_s, peer_s, 2, check_close(mine, theirs, 6, "pixels"))
