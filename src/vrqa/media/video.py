"""Video files, sampled by timestamp.

Headers lie about frame counts and rates, so the packets are listed once without decoding. The list says which
frame is on show at any time and which packets it depends on; nothing else is decoded.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from vrqa.errors import VrqaError
from vrqa.media.base import Media, Tags, check_size

# Playlists (HLS, DASH, concat) name other files and addresses, so only self-contained formats may open.
LOCAL_ONLY = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,mpegts,avi,mxf,ivf,yuv4mpegpipe",
}
SKIPPING_CODECS, INDEXED_FORMATS = ("h264", "hevc"), ("mov", "matroska")
TIME_TOLERANCE_S = 1e-3  # Matroska rounds timestamps to this
UNSPECIFIED_MATRIX, BT709 = 2, 1
HDR_TRANSFERS = (16, 18)  # PQ, HLG
PROJECTIONS = {0: "equirectangular", 1: "cubemap", 3: "180", 4: "flat", 5: "fisheye"}  # AVSphericalProjection
BOUNDED_EQUIRECTANGULAR = 2
MESH_BOX = re.compile(rb"prhd.{20}(mshp|ytmp)", re.DOTALL)
INDEX_BYTES = 2**23
STEREO = {0: "mono", 1: "left-right", 2: "top-bottom"}  # AVStereo3DType


class Video(Media):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._known_reordering: int | None = None
        with self._open() as (container, stream):
            check_size(path, stream.codec_context.width or 16, stream.codec_context.height or 16)
            self._list_packets(container, stream)
            if stream.codec_context.name in SKIPPING_CODECS and container.format.name.startswith(INDEXED_FORMATS):
                self._known_reordering = stream.codec_context.reorder_depth
        first = next(self._decode([self._shown[0]]))
        check_size(path, first.width, first.height)
        self._quarter_turns = round(first.rotation / 90) % 4
        self.width, self.height = self._upright((first.width, first.height))
        self.tags = Tags("mesh") if _has_mesh(path) else _tags(first)

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        try:
            address = f"file:{self.path.absolute()}"
            # Opening decodes a key frame to learn how frames are reordered. Once is enough.
            probing = {} if self._known_reordering is None else {"skip_frame": "all"}
            with av.open(
                address, options=probing, container_options=LOCAL_ONLY, metadata_errors="replace"
            ) as container:
                cover = av.stream.Disposition.attached_pic
                streams = [stream for stream in container.streams.video if not stream.disposition & cover]
                if not streams:
                    raise VrqaError(f"{self.path}: no video stream")
                if streams[0].codec_context is None:
                    raise VrqaError(f"{self.path}: no decoder for its video codec")
                if self._known_reordering is not None:
                    streams[0].codec_context.reorder_depth = self._known_reordering
                yield container, streams[0]
        except av.FFmpegError as error:
            cause = "damaged, truncated, or not a self-contained video file"
            raise VrqaError(f"{self.path}: {cause} ({error.strerror})") from error

    def _list_packets(self, container: Any, stream: Any) -> None:
        packets, end_of_file = [], 0.0
        for packet in container.demux():
            if packet.size and packet.pts is not None:
                end_of_file = max(end_of_file, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream_index == stream.index:
                    packets.append((packet.pts, packet.duration or 0, packet.is_keyframe, packet.is_discard))
        if not any(key for _, _, key, _ in packets):
            raise VrqaError(f"{self.path}: no complete video frame")
        declared = (container.duration or 0) / av.time_base
        if end_of_file < declared - max(0.5, 0.02 * declared):
            raise VrqaError(f"{self.path}: truncated; it holds {end_of_file:.1f} s of the {declared:.1f} s declared")
        self._pts, lengths, is_key, discarded = np.array(packets, dtype=np.int64).T
        keys = np.flatnonzero(is_key)
        self._keys = keys[np.argsort(self._pts[keys], kind="stable")]
        shown = np.flatnonzero((discarded == 0) & (self._pts >= self._pts[self._keys[0]]))
        if not len(shown):
            raise VrqaError(f"{self.path}: no complete video frame")
        self._shown = shown[np.argsort(self._pts[shown], kind="stable")]
        self.frame_times = (self._pts[self._shown] - self._pts[self._shown[0]]) * float(stream.time_base)
        last_length = float(lengths[self._shown[-1]] * stream.time_base)
        self.duration = float(self.frame_times[-1]) + last_length if len(shown) > 1 else 0.0
        self.key_times = self.frame_times[is_key[self._shown] == 1].tolist() or [0.0]

    def _upright(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self._quarter_turns % 2 else size

    def frames(self, times: Sequence[float], size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        on_show = np.searchsorted(self.frame_times, np.asarray(times) + TIME_TOLERANCE_S, side="right") - 1
        positions, repeats = np.unique(on_show.clip(0), return_counts=True)
        width, height = self._upright(size or (self.width, self.height))
        reformatter = VideoReformatter()
        for frame, count in zip(self._decode(self._shown[positions]), repeats, strict=True):
            pixels = np.ascontiguousarray(np.rot90(_rgb(frame, reformatter, width, height), self._quarter_turns))
            yield from [pixels] * count

    def _decode(self, wanted: Sequence[int] | np.ndarray) -> Iterator[Any]:
        """The frames of the given packets, which are listed in display order."""
        targets = self._pts[wanted].tolist()
        found = 0
        with self._open() as (container, stream):
            for frame in self._decode_needed(container, stream, wanted):
                while frame.pts is not None and frame.pts >= targets[found]:
                    if frame.is_corrupt:
                        raise VrqaError(f"{self.path}: damaged; the frame at {frame.time:.1f} s does not decode")
                    yield frame
                    found += 1
                    if found == len(targets):
                        return
        raise VrqaError(f"{self.path}: damaged or truncated; {len(targets) - found} wanted frames do not decode")

    def _decode_needed(self, container: Any, stream: Any, wanted: Sequence[int] | np.ndarray) -> Iterator[Any]:
        # The key frame is found by display time, which also serves an open GOP's leading frames.
        starts = self._keys[np.searchsorted(self._pts[self._keys], self._pts[wanted], side="right") - 1]
        needed = np.zeros(len(self._pts), bool)
        for start, packet_index in zip(starts, wanted, strict=True):
            needed[min(start, packet_index) : packet_index + 1] = True
        exact, last = set(wanted), max(wanted)
        decoder = stream.codec_context
        decoder.thread_type = "AUTO"
        timed = (packet for packet in container.demux(stream) if packet.size and packet.pts is not None)
        for index, packet in zip(range(last + 1), timed, strict=False):
            if needed[index]:
                if decoder.name in SKIPPING_CODECS:
                    decoder.skip_frame = "DEFAULT" if index in exact else "NONREF"
                yield from decoder.decode(packet)
                if index == last or not needed[index + 1]:
                    for frame in decoder.decode(None):
                        frame.time_base = stream.time_base
                        yield frame
                    decoder.flush_buffers()


def _rgb(frame: Any, reformatter: Any, width: int, height: int) -> np.ndarray:
    options: dict[str, Any] = {}
    if frame.colorspace == UNSPECIFIED_MATRIX and (frame.width >= 1280 or frame.height > 576):
        options["src_colorspace"] = "ITU709"
    if frame.color_trc in HDR_TRANSFERS:
        options |= {"dst_color_trc": BT709, "dst_color_primaries": BT709}
    filtering = "AREA" if width < frame.width else "BICUBIC"
    return reformatter.reformat(frame, width, height, "rgb24", interpolation=filtering, **options).to_ndarray()


def _has_mesh(path: Path) -> bool:
    """FFmpeg drops this projection without a word, so look for its box in the index at either end of the file."""
    with path.open("rb") as file:
        head = file.read(INDEX_BYTES)
        file.seek(max(len(head), path.stat().st_size - INDEX_BYTES))
        return any(MESH_BOX.search(part) for part in (head, file.read()))


def _tags(frame: Any) -> Tags:
    side_data = {kind.name: bytes(frame.side_data[kind]) for kind in frame.side_data}
    projection = stereo = None
    if "SPHERICAL" in side_data:
        kind, _, _, _, left, top, right, bottom = struct.unpack_from("=4i4I", side_data["SPHERICAL"])
        projection = PROJECTIONS.get(kind, f"projection type {kind}")
        if kind == BOUNDED_EQUIRECTANGULAR:  # bounds are the cropped share of each side, in 0.32 fixed point
            is_half = abs((left + right) / 2**32 - 0.5) < 0.02 and (top + bottom) / 2**32 < 0.02
            projection = "180" if is_half else "partial panorama"
    if "STEREO3D" in side_data:
        (kind,) = struct.unpack_from("=i", side_data["STEREO3D"])
        stereo = STEREO.get(kind, f"stereo type {kind}")
    return Tags(projection, stereo)
