"""Training one method with one repeat and one setting."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from filelock import FileLock
from pytorch_lightning.loggers import Logger

from vrqa.data.datamodule import QualityDataModule, SessionDataModule
from vrqa.data.splits import Session
from vrqa.data.streams import labelled
from vrqa.experiment.inputs import Inputs
from vrqa.experiment.plan import Plan
from vrqa.experiment.storage_costs import paper_bytes
from vrqa.joint.learner import Learner
from vrqa.objectives.agreement import agreement
from vrqa.runs import CROSS, job_folder
from vrqa.scanpath.statistics import viewing_statistics
from vrqa.settings.layers import BASE
from vrqa.settings.schema import Repeat, Settings
from vrqa.sheets import write_csv
from vrqa.storage import digest, write_json
from vrqa.training.learners import build_learner, learner_class
from vrqa.training.loop import RESUME_FILE, run_sessions
from vrqa.training.ranks import is_rank_zero, rank_zero_lock
from vrqa.training.recorder import EpochListener, Recorder

NOT_IN_BASE: Any = {
    **dict.fromkeys(("data", "cross", "course", "learner", "options", "memory", "tune"), True),
    "training": {"session_lr"},
    "stream": {"order", "orders", "max_train", "online"},
}


@dataclass(frozen=True)
class Trial:
    plan: Plan
    settings: Settings
    inputs: Inputs
    repeat: Repeat
    device: torch.device

    @cached_property
    def data(self) -> QualityDataModule:
        settings = self.settings.model_dump(mode="json", exclude={"data"})
        return QualityDataModule(self.plan.dataset, store=self.inputs.own, **self.repeat._asdict(), **settings)

    @cached_property
    def stream(self) -> list[SessionDataModule]:
        return [self.data] if self.settings.course == "joint" else self.data.sessions

    def _teach(
        self, learner: Learner, sessions: list[SessionDataModule], folder: Path, listener: EpochListener, is_base: bool
    ) -> Recorder:
        launch, evaluated = self.plan.launch, list[Session]() if is_base else self.stream[0].course.sessions
        place = {"save_dir": folder, "name": "logs"}
        loggers = [] if is_base else [logger.create(Logger, **place) for logger in launch.loggers]  # type: ignore[type-abstract]
        learner.to(self.device)
        return run_sessions(
            learner, sessions, self.settings, folder, evaluated, listener, loggers, launch.save_interval
        )

    def _base_model(self, listener: EpochListener) -> Path:
        """Pre-train on the base session, once for all methods that share the model and its training."""
        name = digest(self.settings.model_dump(mode="json", exclude=NOT_IN_BASE))[:12]
        folder = self.plan.out / "base" / name / job_folder(Path(), BASE, self.repeat._replace(order=0)).name
        folder.mkdir(parents=True, exist_ok=True)
        with rank_zero_lock(FileLock(folder / ".lock")):
            if not (folder / "model.json").exists():
                learner = build_learner(Learner, self.settings.model_copy(update={"options": {}}), self.stream[0])
                self._teach(learner, self.stream[:1], folder, listener, is_base=True)
                if is_rank_zero():
                    learner.export(folder)
                    (folder / RESUME_FILE).unlink(missing_ok=True)
        return folder

    def run(self, folder: Path, listener: EpochListener, base_listener: EpochListener) -> None:
        """Train, or resume, and write the trial's files. `result.json` comes last and marks it finished."""
        settings, kind = self.settings, learner_class(self.settings)
        from_base = self.stream[0].course.base is not None and kind.starts_from_base_model and not kind.watches_base
        base = self._base_model(base_listener) if from_base else None
        taught = [self.data.union] if settings.course == "union" else self.stream[int(from_base) :]
        learner = build_learner(kind, settings, taught[0])
        if base:
            learner.start_from(base, is_own_base=True)
        recorder = self._teach(learner, taught, folder, listener, is_base=False)
        if not is_rank_zero():
            return
        predictions = self._predictions(learner, recorder)
        validation = predictions[(predictions["role"] == "val") & (predictions["after"] == taught[-1].name)]
        parts = [rows for _, rows in validation.groupby("dataset")] if "dataset" in validation else [validation]
        figures = pd.DataFrame(agreement(rows["prediction"], rows["mos"]) for rows in parts or [validation])
        result = figures.mean(skipna=False).add_prefix("val_").to_dict()
        result |= {
            "parameters": sum(weight.numel() for weight in learner.parameters() if weight.requires_grad),
            "seconds": recorder.seconds,
            "stored_bytes": learner.stored_bytes(),
            "paper_bytes": paper_bytes(learner) if settings.course == "sessions" else 0,
        }
        learner.export(folder / "model")
        write_csv(folder / "curves.csv", pd.DataFrame(recorder.curves, columns=None if recorder.curves else ["step"]))
        write_csv(folder / "predictions.csv", predictions)
        write_json(folder / "result.json", {name: None if np.isnan(value) else value for name, value in result.items()})
        (folder / RESUME_FILE).unlink(missing_ok=True)

    def _predictions(self, learner: Learner, recorder: Recorder) -> pd.DataFrame:
        def rows(items: pd.DataFrame, mean: Any, std: Any, worst: Any, unit: Any, **where: Any) -> pd.DataFrame:
            scores = {"prediction": worst + (np.array(mean, float) - 1) * unit, "std": np.array(std, float) * abs(unit)}
            return labelled(items).assign(**scores, **where)

        entries = pd.DataFrame(recorder.predictions).explode(["index", "mean", "std"])
        positions = entries["index"].to_numpy(int)
        chosen, scales = (
            self.plan.dataset.items.loc[positions],
            (part[positions] for part in learner.course.label_scales),
        )
        where = {key: entries[key].to_numpy() for key in ("after", "session", "role")}
        own = rows(chosen, entries["mean"], entries["std"], *scales, **where)
        parts, scale = (
            [own.assign(**viewing_statistics(learner.model, learner.course.clips, chosen))],
            learner.course.scale,
        )
        for data, store in zip(self.plan.cross, self.inputs.cross, strict=True):
            if len(unseen := self.plan.unseen(data, self.repeat)):
                mean, std = learner.predict(unseen, store.clips(self.settings))
                mean = mean if data.lower_is_better == (scale.unit < 0) else 6 - mean
                place = {"after": learner.session.name, "session": data.name, "role": CROSS}
                parts.append(
                    rows(data.items.loc[unseen], mean.tolist(), std.tolist(), scale.worst, scale.unit, **place)
                )
        return pd.concat(parts)
