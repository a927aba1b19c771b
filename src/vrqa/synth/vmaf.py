"""Full-reference labels: VMAF on viewports."""

import gc
import json
import tempfile
import weakref
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

# NEG gives no credit for added contrast. Motion is off because consecutive views face different ways.
MODEL = "version=vmaf_v0.6.1neg:motion.motion_force_zero=true"


def vmaf(reference: np.ndarray, distorted: np.ndarray) -> np.ndarray:
    """VMAF, 0–100, of each of (views, size, size) uint8 luma pictures."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "vmaf.json"
        graph = _run_filter(reference, distorted, log)
        gc.collect(1)  # the log is written when the graph is freed, and PyAV keeps it in a reference cycle
        while graph() is not None:
            gc.collect()
        scores = [frame["metrics"]["vmaf"] for frame in json.loads(log.read_bytes())["frames"]]
    return np.array(scores[: len(reference)])


def _run_filter(reference: np.ndarray, distorted: np.ndarray, log: Path) -> weakref.ref:
    _, height, width = reference.shape
    graph = av.filter.Graph()
    inputs = [graph.add_buffer(width=width, height=height, format="yuv420p", time_base=Fraction(1)) for _ in "dr"]
    measure = graph.add("libvmaf", model=MODEL, log_fmt="json", log_path=str(log))
    for pad, source in enumerate(inputs):
        source.link_to(measure, 0, pad)
    sink = graph.add("buffersink")
    measure.link_to(sink)
    graph.configure()
    chroma = np.full((height // 2, width), 128, np.uint8)
    for source, pictures in zip(inputs, (distorted, reference), strict=True):
        for index, luma in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.concatenate([luma, chroma]), "yuv420p")
            frame.pts, frame.time_base = index, Fraction(1)
            source.push(frame)
        source.push(None)
    for _ in reference:
        sink.pull()
    return weakref.ref(graph)


def label(view_scores: np.ndarray, worst_share: float) -> float:
    """1–5: halfway between the mean of all views and the mean of the worst, which viewers remember."""
    worst = np.sort(view_scores, axis=None)[: max(1, round(worst_share * view_scores.size))]
    return round(1 + 4 * float(view_scores.mean() + worst.mean()) / 200, 4)
