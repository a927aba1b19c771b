"""What a scanpath model spends, and whether it finds a planted fault."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from vrqa.data.clips import Clips
from vrqa.joint.learner import evaluating
from vrqa.models.quality import QualityModel
from vrqa.sphere.geometry import GRID, GRID_FOV_DEG, in_view


def viewing_statistics(model: QualityModel, clips: Clips, items: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each item: viewports visited, viewports encoded, and the share of steps with the fault's centre in view.

    Empty for a model that takes no scanpaths.
    """
    if model.spec.head.kind != "scan":
        return {}
    head: Any = model.head
    batches = np.array_split(items.index.to_numpy(), -(-len(items) // 16))
    with evaluating(head):
        paths = torch.cat([head.scanpaths(clips.take(batch)).paths.cpu() for batch in batches])
    sees_fault = in_view(items[["fault_yaw", "fault_pitch"]].to_numpy(), GRID, GRID_FOV_DEG)
    shares = np.take_along_axis(sees_fault, paths.flatten(1).numpy(), axis=1).mean(1)
    # A frame that was turned to a starting point no longer has its fault where the manifest says.
    is_known = items["fault_yaw"].notna() & (items["yaw"] == 0) & (items["pitch"] == 0)
    return {
        "visited": np.full(len(items), paths[0].numel()),
        "encoded": head.needed(paths, clips.shape[0]).sum((1, 2)).numpy(),
        "fault_in_view": np.where(is_known, shares, np.nan),
    }
