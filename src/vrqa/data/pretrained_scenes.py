"""Keeping the scenes that a shipped trunk learned from out of the tests."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vrqa.data.manifest import Dataset
from vrqa.data.provenance import has_seen, shares_a_name
from vrqa.data.splits import PRETRAINED
from vrqa.errors import VrqaError
from vrqa.models.pretrained import SHIPPED_TRUNKS
from vrqa.models.specs import EncoderSpec
from vrqa.storage import read_json

LEARNED_FROM_PANORAMAS = ("compact", "exposure")  # from the same ones, which compact.json records


def pretraining_record(encoder: EncoderSpec) -> dict[str, Any]:
    """What the encoder has learned from, as a checkpoint's `trained_on` would say it. It is empty if not recorded."""
    has_record = any(trunk.name in LEARNED_FROM_PANORAMAS and not trunk.weights for trunk in encoder.trunks)
    return read_json(SHIPPED_TRUNKS["compact"].with_suffix(".json")) if has_record else {}


def is_pretrained(dataset: Dataset, encoder: EncoderSpec) -> pd.Series:
    """Whether the encoder has learned from each item. Names count too, since signatures can miss a tilted copy."""
    if record := pretraining_record(encoder):
        return has_seen(record, dataset) | shares_a_name(record, dataset)
    return pd.Series(False, dataset.items.index)


def marked(dataset: Dataset, encoder: EncoderSpec) -> Dataset:
    """With the column PRETRAINED, which splits follow, if any item is."""
    is_known = is_pretrained(dataset, encoder)
    return replace(dataset, items=dataset.items.assign(**{PRETRAINED: is_known})) if is_known.any() else dataset


def refuse_pretrained_tests(dataset: Dataset, encoder: EncoderSpec, tested: np.ndarray) -> None:
    """For a split that was not drawn for this encoder."""
    sources = dataset.items["source"][tested][is_pretrained(dataset, encoder)[tested]]
    if len(sources):
        raise VrqaError(
            f"{' + '.join(encoder.names)} has learned from {sources.nunique()} of the test sources, "
            f"such as {sources.iloc[0]}; "
            "name it in encoder.names for the whole run or DataModule, and keep those out of a split column's tests"
        )
