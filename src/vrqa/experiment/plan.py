"""What a benchmark will run: its rows, its data and its folder."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vrqa.data.datasets import load_dataset, named_apart
from vrqa.data.manifest import Dataset
from vrqa.data.pretrained_scenes import is_pretrained, marked, refuse_pretrained_tests
from vrqa.data.provenance import has_seen, training_record
from vrqa.data.splits import Session, split_by, union
from vrqa.data.streams import continual_sessions, implied_settings, joint_session, session_orders
from vrqa.models.specs import EncoderSpec
from vrqa.settings.layers import Layers, Method
from vrqa.settings.schema import Launch, Repeat, Settings, Study
from vrqa.storage import digest, file_digest


@dataclass(frozen=True)
class Plan:
    benchmark: str
    title: str
    launch: Launch
    settings: Settings
    methods: list[Method]
    dataset: Dataset
    cross: list[Dataset]
    fingerprints: list[str]

    def identity(self) -> dict[str, Any]:
        """What all runs in one folder share. Data counts by content, not by its place."""
        settings: dict[str, Any] = self.settings.plain()
        settings |= {"data": self.fingerprints[0], "cross": self.fingerprints[1:]}
        if weights := [file_digest(Path(file)) for file in self.settings.encoder.weights if Path(file).is_file()]:
            settings["encoder"]["weights"] = weights
        return settings | {"benchmark": self.benchmark, "profile": self.launch.profile}

    @property
    def out(self) -> Path:
        name = re.sub(r"\W+", "-", self.dataset.name.lower())
        default = Path("results") / f"{self.benchmark}-{name}-{digest(self.identity(), self.title)[:8]}"
        return (self.launch.out or default).expanduser()

    @property
    def orders(self) -> list[list[str]]:
        """Of the sessions; none in joint training."""
        return [] if self.settings.course == "joint" else session_orders(self.dataset.items, self.settings.stream)[1]

    def repeats(self, seeds: Iterable[int]) -> list[Repeat]:
        axes = (dict.fromkeys(seeds), range(self.settings.folds or 1), range(len(self.orders) or 1))
        return [Repeat(*repeat) for repeat in product(*axes)]

    def sessions(self, repeat: Repeat) -> list[Session]:
        if self.settings.course == "joint":
            return [joint_session(self.dataset.items, self.settings, repeat)]
        return continual_sessions(self.dataset.items, self.settings, repeat)

    @property
    def _encoders(self) -> list[EncoderSpec]:
        encoders = [self.settings.encoder, *(trial.encoder for method in self.methods for trial in method.trials)]
        return list({digest(encoder.names, encoder.weights): encoder for encoder in encoders}.values())

    def check_split(self, repeat: Repeat) -> None:
        """Raises if it cannot be made, or if it would test an encoder on what it has learned from."""
        tested = union("", self.sessions(repeat)).test
        for encoder in self._encoders:
            refuse_pretrained_tests(self.dataset, encoder, tested)

    def _has_seen(self, other: Dataset, repeat: Repeat) -> pd.Series:
        used = union("", self.sessions(repeat))
        seen = has_seen(training_record(self.dataset, np.concatenate([used.train, used.val])), other)
        for encoder in self._encoders:
            seen |= is_pretrained(other, encoder)
        return seen

    def unseen(self, other: Dataset, repeat: Repeat) -> np.ndarray:
        """Positions of another dataset's items that show no scene of this one's training or validation."""
        return np.flatnonzero(~self._has_seen(other, repeat))

    def cross_leaks(self, repeats: Sequence[Repeat], tested: pd.DataFrame) -> dict[str, dict[str, list[float]]]:
        """By cross set and repeat: how many items are left out, and the share of those tested that training has seen.

        `tested` holds the run's predictions on cross sets, with the repeat's columns, `session` and `item`.
        """
        leaks: dict[str, dict[str, list[float]]] = {data.name: {"left_out": [], "leaked": []} for data in self.cross}
        for data, repeat in product(self.cross, repeats):
            rows = tested[(tested["session"] == data.name) & (tested[list(Repeat._fields)] == list(repeat)).all(axis=1)]
            is_tested = data.items["item"].isin(rows["item"])
            leaks[data.name]["left_out"].append(int((~is_tested).sum()))
            leaks[data.name]["leaked"].append(
                float(self._has_seen(data, repeat)[is_tested].mean()) if len(rows) else 0.0
            )
        return leaks

    def dataset_records(self) -> list[dict[str, Any]]:
        """What run.json says of the dataset, and then of each cross set."""
        records = [data.record() for data in (self.dataset, *self.cross)]
        records[0]["split_by"] = split_by(self.dataset.items, self.settings.protocol)
        return records


def make_plan(benchmark: str, flags: Mapping[str, Any], study: Study | None = None, with_base: bool = True) -> Plan:
    layers = Layers(benchmark, flags, study)
    rows = layers.chosen_rows()
    asked = layers.shared()
    dataset = load_dataset(asked.data, asked.labels, asked.lower_is_better)
    cross = named_apart([load_dataset(data) for data in asked.cross], asked.cross)
    layers.suit(implied_settings(dataset))
    rows = layers.add_base(rows) if with_base else rows
    has_pictures_only = dataset.has_pictures_only
    methods = [layers.method(name, row, has_pictures_only) for name, row in rows.items()]
    fingerprints = [data.fingerprint() for data in (dataset, *cross)]
    settings = layers.shared()
    dataset = marked(dataset, settings.encoder)
    return Plan(benchmark, layers.title, layers.launch, settings, methods, dataset, cross, fingerprints)
