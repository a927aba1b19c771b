"""What a learner is taught: a dataset's sessions, with the clips and scores of their items."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vrqa.data.cache import cached_clips
from vrqa.data.clips import Clips
from vrqa.data.manifest import Dataset
from vrqa.data.pretrained_scenes import pretraining_record
from vrqa.data.provenance import training_record
from vrqa.data.splits import PRETRAINED, Session, union
from vrqa.data.views import AUGMENTATIONS
from vrqa.errors import VrqaError
from vrqa.models.hardware import pick_device
from vrqa.models.specs import Scale
from vrqa.settings.schema import Repeat, Settings
from vrqa.storage import digest

EVALUATING_VALUES = 2**25


class ClipStore:
    """A dataset's cached clips. Rows that see the same views through the same encoder share them."""

    def __init__(self, items: pd.DataFrame, device: str = "auto") -> None:
        self.items, self.device = items, device
        self._clips: dict[str, Clips] = {}

    def clips(self, settings: Settings, level: str | None = None) -> Clips:
        """Fills the cache on first use. `level` names one of the AUGMENTATIONS."""
        views = settings.views.changed({"augment": level}) if level else settings.views
        encoder, precision, jitter = settings.encoder, settings.precision, settings.training.augment
        key = digest(views.plain(), encoder.plain(), precision, jitter)
        if key not in self._clips:
            self._clips[key] = cached_clips(self.items, views, encoder, pick_device(self.device), precision, jitter)
        return copy.copy(self._clips[key])  # so that what is held in memory goes when its user does

    def augmented(self, settings: Settings) -> dict[str, Clips]:
        """The bank of distorted copies that scanpath models train with."""
        has_bank = settings.views.kind == "grid" and settings.training.augment
        return {level: self.clips(settings, level) for level in AUGMENTATIONS if has_bank}


@dataclass(eq=False)
class Course:
    dataset: Dataset
    settings: Settings
    repeat: Repeat
    store: ClipStore
    sessions: list[Session]
    base: Session | None = None  # pre-training, before the sessions
    is_continual: bool = False

    @cached_property
    def _everything(self) -> Session:
        return union("", [self.base, *self.sessions] if self.base else self.sessions)

    @cached_property
    def key(self) -> str:
        """Names the items and their labels, which the joint and the continual course of a dataset share."""
        return digest(self.dataset.items["item"].tolist(), self.dataset.items["mos"].tolist())

    def _fit_scale(self, name: str, labels: pd.Series, lower_is_better: bool) -> Scale:
        if labels.nunique() < 2:
            raise VrqaError(f"the training scores of {name} are all the same with {self.repeat}")
        return Scale.spanning(labels, lower_is_better)

    @cached_property
    def scale(self) -> Scale:
        """The model's, from the first training labels that it meets. Over several datasets it is plain 1–5."""
        first, dataset = self.base or self.sessions[0], self.dataset
        if dataset.parts:
            return Scale()
        return self._fit_scale(first.name, dataset.items.loc[first.train, "mos"], dataset.lower_is_better)

    @cached_property
    def _dataset_scales(self) -> dict[str, Scale]:
        """Of several datasets, each from its own training labels."""
        training = self.dataset.items.loc[self._everything.train]
        labels = {part.name: training.loc[training["dataset"] == part.name, "mos"] for part in self.dataset.parts}
        taught = (part for part in self.dataset.parts if len(labels[part.name]))
        return {part.name: self._fit_scale(part.name, labels[part.name], part.lower_is_better) for part in taught}

    @cached_property
    def label_scales(self) -> tuple[np.ndarray, np.ndarray]:
        """For each item, the label that maps to a score of 1, and the labels' step from one score to the next."""
        items = self.dataset.items
        worst, unit = np.full(len(items), self.scale.worst), np.full(len(items), self.scale.unit)
        for name, own in self._dataset_scales.items():
            worst[items["dataset"] == name], unit[items["dataset"] == name] = own.worst, own.unit
        return worst, unit

    def scores_at(self, positions: np.ndarray | slice) -> Tensor:
        """The labels on 1–5."""
        mos, worst, unit = (values[positions] for values in (self.dataset.items["mos"].to_numpy(), *self.label_scales))
        return torch.tensor(1 + (mos - worst) / unit, dtype=torch.float32)

    @cached_property
    def scores(self) -> Tensor:
        """(items,) on 1–5. Those of test items are NaN, so that no method can learn from them."""
        scores = self.scores_at(slice(None))
        scores[self._everything.test] = torch.nan
        return scores

    @cached_property
    def clips(self) -> Clips:
        clips, used = self.store.clips(self.settings), self._everything
        clips.keep(np.concatenate([used.train, used.val, used.test]))
        return clips

    @cached_property
    def augmented(self) -> dict[str, Clips]:
        bank = self.store.augmented(self.settings)
        for clips in bank.values():
            clips.keep(self._everything.train)
        return bank

    @property
    def evaluation_batch(self) -> int:
        return int(np.clip(EVALUATING_VALUES // np.prod(self.clips.shape), 1, 64))

    def serve_on(self, device: torch.device) -> None:
        for clips in (self.clips, *self.augmented.values()):
            clips.serve_on(device)

    def training_record(self, also_seen: Sequence[int] = ()) -> dict[str, Any]:
        """For the checkpoint of a model that has taken this course."""
        seen = np.concatenate([self._everything.train, self._everything.val, np.array(also_seen, int)])
        record = training_record(self.dataset, seen)
        record |= {"seed": self.repeat.seed, "fold": self.repeat.fold}
        record |= self.settings.model_dump(include={"protocol", "split", "folds", "precision"})
        if pretraining := pretraining_record(self.settings.encoder):
            record["content"] += pretraining["content"]
            record["split_follows_pretraining"] = PRETRAINED in self.dataset.items
        if self.dataset.parts:
            record["scales"] = {name: [own.worst, own.best] for name, own in self._dataset_scales.items()}
        return record | ({"base": self.base.name} if self.base else {})
