"""From a benchmark's name and flags to the settings of each row."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vrqa.data.datasets import EMBEDDED, load_dataset
from vrqa.data.manifest import Dataset
from vrqa.data.splits import Session, continual_sessions, joint_session, union
from vrqa.errors import VrqaError
from vrqa.experiment.settings import Launch, Row, Settings, Study
from vrqa.spec import find_conf, merge, read_yaml
from vrqa.storage import digest, file_digest

CONTROL = "pixel-blind"


@dataclass(frozen=True)
class Method:
    name: str
    trials: list[Settings]  # more than one when tuning
    adapted: str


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

    def sessions(self, seed: int, settings: Settings | None = None) -> list[Session]:
        settings, items = settings or self.settings, self.dataset.items
        if settings.course == "joint":
            return [joint_session(items, settings.protocol, seed)]
        return continual_sessions(items, settings.protocol, seed, settings.stream)

    def seen_sources(self, sessions: list[Session]) -> set[str]:
        """The sources that take part in training or validation."""
        used = union("", sessions)
        return set(self.dataset.items.loc[[*used.train, *used.val], "source"])

    def unseen(self, other: Dataset, seed: int) -> np.ndarray:
        """Positions of another dataset's items whose source took no part in training or validation here."""
        seen = self.seen_sources(self.sessions(seed))
        return np.flatnonzero(~other.items["source"].isin(seen))


def make_plan(benchmark: str, flags: Mapping[str, Any], study: Study | None = None) -> Plan:
    """Settings are layered: the benchmark, the profile, the study, the flags, and what defines each row."""
    standard = Study.checked(read_yaml(find_conf("benchmark", benchmark)))
    study = study or Study()
    given = merge(study.settings, flags)
    asked = merge(standard.settings, {"methods": list(study.rows)} if study.rows else {}, given)
    launch = Launch.build({key: value for key, value in asked.items() if key in Launch.model_fields})
    is_paper = launch.profile == "paper"
    profile = read_yaml(find_conf("profile", launch.profile))
    below = merge(
        standard.settings,
        standard.demo if asked.get("data", "demo") in EMBEDDED else {},
        standard.paper if is_paper and standard.paper else profile,
    )
    if asked.get("data", "demo") not in EMBEDDED:
        below.pop("cross", None)

    def resolve(*layers: Mapping[str, Any]) -> Settings:
        return Settings.build(
            {key: value for key, value in merge(below, *layers).items() if key not in Launch.model_fields}
        )

    rows = {name: _row(name, standard.rows, study.rows) for name in launch.methods if name.lower() != CONTROL}
    settings = resolve(given)
    dataset = load_dataset(settings.data)
    direction = dataset.lower_is_better if settings.lower_is_better is None else settings.lower_is_better
    dataset = replace(dataset, labels=settings.labels or dataset.labels, lower_is_better=direction)
    if (dataset.items["projection"] == "flat").all():
        below = merge(below, {"encoder.front": False})  # a flat picture has no starting point
        settings = resolve(given)
    cross = [load_dataset(data) for data in settings.cross]

    methods = {}
    for name, row in rows.items():
        grid = row.tune if settings.tune else {}
        points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        trials = [resolve(row.paper if is_paper else {}, given, row.settings, point) for point in points]
        label = _label(name, standard.rows | study.rows)
        methods[label] = Method(label, trials, row.adapted)
    fingerprints = [data.fingerprint() for data in (dataset, *cross)]
    title = study.title or standard.title
    return Plan(benchmark, title, launch, settings, list(methods.values()), dataset, cross, fingerprints)


def _label(name: str, rows: Mapping[str, Row]) -> str:
    label = name.lower() if name.lower() in rows or name in rows else re.split(r"[.:]", name)[-1].lower()
    if not re.fullmatch(r"\w[\w.=+-]*", label):
        raise VrqaError(f"the row name {name!r} may hold only letters, digits and . = + - _")
    return label


def _row(name: str, standard: Mapping[str, Row], own: Mapping[str, Row]) -> Row:
    row = own.get(name) or own.get(name.lower()) or standard.get(name.lower())
    if row is None and re.search(r"[.:]", name):
        return Row(settings={"learner": name}, tune=next(iter(standard.values())).tune)
    if row is None:
        raise VrqaError(f"no method {name!r}; give a class path or one of: {', '.join({**standard, **own})}")
    if row.like is None:
        return row
    parent = _row(row.like, standard, {})
    settings, paper = merge(parent.settings, row.settings), merge(parent.paper, row.paper)
    return Row(settings=settings, paper=paper, tune=row.tune or parent.tune, adapted=row.adapted or parent.adapted)
