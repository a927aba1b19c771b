"""Spatial and temporal information, as in ITU-T P.910."""

import cv2
import numpy as np

from vrqa.media.base import Media

BT709_LUMA = np.array([[0.2126, 0.7152, 0.0722]])


def spatial_and_temporal_information(media: Media, pairs: int = 4) -> tuple[float, float]:
    """SI and TI on full-range luma: the greatest over some evenly spread pairs of consecutive frames."""
    count = len(media.frame_times)
    firsts = np.linspace(0, max(0, count - 2), pairs).round().astype(int)
    indices = np.unique(np.minimum([firsts, firsts + 1], count - 1))
    spatial, temporal, previous = 0.0, 0.0, None
    for index, frame in zip(indices, media.frames([media.frame_times[at] for at in indices]), strict=True):
        luma = cv2.transform(frame, BT709_LUMA).astype(np.float32)
        edges = cv2.magnitude(cv2.Sobel(luma, -1, 1, 0), cv2.Sobel(luma, -1, 0, 1))
        spatial = max(spatial, float(edges[1:-1, 1:-1].std()))
        if index - 1 in indices:
            temporal = max(temporal, float((luma - previous).std()))
        previous = luma
    return spatial, temporal
