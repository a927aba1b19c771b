"""What a scanpath model spends, and whether it finds a planted fault."""

import numpy as np
import pandas as pd
import torch

from vrqa.data.clips import Clips
from vrqa.models.scan import ScanHead
from vrqa.sphere.geometry import GRID, GRID_FOV_DEG, in_view


@torch.no_grad()
def viewing_statistics(head: ScanHead, clips: Clips, items: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each item: viewports visited, viewports encoded, and the share of steps with the fault's centre in view."""
    batches = np.array_split(items.index.to_numpy(), -(-len(items) // 16))
    paths = torch.cat([head.trace(clips.take(batch))[0].cpu() for batch in batches])
    shares = np.full(len(items), np.nan)
    for index, item in enumerate(items.itertuples()):
        if not np.isnan(item.fault_yaw) and item.yaw == item.pitch == 0:  # else the frame was turned away from it
            fault = np.array([item.fault_yaw, item.fault_pitch])
            shares[index] = np.array([in_view(centre, fault, GRID_FOV_DEG) for centre in GRID])[
                paths[index].numpy()
            ].mean()
    return {
        "visited": np.full(len(items), paths[0].numel()),
        "encoded": head.needed(paths, clips.shape[0]).sum((1, 2)).numpy(),
        "fault_in_view": shares,
    }
