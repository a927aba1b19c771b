"""Which items are one source: those that the manifest joins, and those with the same bytes or the same scene."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from vrqa.data.inspection import Inspection, remembered, signatures_of
from vrqa.data.signatures import same_scenes


def joined_sources(items: pd.DataFrame, files: Sequence[Inspection]) -> pd.Series:
    """Each row's source. Joined ones take the first of their names, and a stated name before a path."""
    listed, names = pd.factorize(items["source"], sort=True)
    rows = pd.DataFrame({"listed": listed, "digest": [one.digest for one in files]})
    # A black file is the same whatever scene it was made from, so it joins no source that shows one.
    has_scene = pd.Series([bool(one.signatures) for one in files])
    telling = rows[has_scene | ~has_scene.groupby(listed).transform("any")]
    by_bytes = np.stack([telling["listed"], telling.groupby("digest")["listed"].transform("first")], axis=1)

    signatures, row_of = signatures_of(files)
    groups = listed[row_of]
    key = hashlib.sha256(signatures.tobytes() + groups.tobytes()).hexdigest()
    pairs = remembered("scenes", key, lambda: same_scenes(signatures, groups))
    links = np.concatenate([by_bytes, groups[np.array(pairs, int).reshape(-1, 2)]])
    if (links[:, 0] == links[:, 1]).all():
        return items["source"].astype(str)
    from scipy.sparse import coo_array, csgraph  # which is slow to import, and most datasets join nothing

    _, joined = csgraph.connected_components(coo_array((np.ones(len(links)), links.T), (len(names),) * 2), False)
    order = np.argsort(names.isin(items["path"]), kind="stable")
    name_of = pd.Series(names[order]).groupby(joined[order]).first()
    return pd.Series(name_of.to_numpy()[joined[listed]], items.index, dtype=str)
