"""From a benchmark's name and flags to the settings of each row."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from vrqa.errors import VrqaError
from vrqa.models.specs import CLOSED_FORM_HEADS
from vrqa.plugins import import_object
from vrqa.settings.schema import EMBEDDED, Launch, Row, Settings, Study
from vrqa.spec import CONF, find_conf, merge, read_yaml, suggestion

CONTROL = "pixel-blind"
BASE = "base"  # the row of the base model, which is never updated
BENCHMARKS = ("cl", "jt", "scan")


@dataclass(frozen=True)
class Method:
    name: str
    trials: list[Settings]  # more than one when tuning
    adapted: str


@cache
def _packaged(benchmark: str) -> Study:
    return Study.checked(read_yaml(CONF / f"benchmark/{benchmark}.yaml"))


def _standard(benchmark: str) -> Study:
    return (
        _packaged(benchmark) if benchmark in BENCHMARKS else Study.checked(read_yaml(find_conf("benchmark", benchmark)))
    )


def benchmark_of(row: str) -> str:
    """The first benchmark that runs this row by default, or else has it. Class paths go to the continual one."""
    studies = {name: _packaged(name) for name in BENCHMARKS}
    running = (name for name, study in studies.items() if row.lower() in study.settings["methods"])
    having = (name for name, study in studies.items() if row.lower() in study.rows)
    found = next(running, None) or next(having, None)
    if not (found or re.search(r"[.:]", row)):
        known = dict.fromkeys(name for study in studies.values() for name in study.rows)
        raise VrqaError(
            f"no method {row!r}; give a class, its path, or one of: {', '.join(known)}{suggestion(row, known)}"
        )
    return found or BENCHMARKS[0]


class Layers:
    """Later layers win: the benchmark, the profile, the study, the flags, and the settings that define a row."""

    def __init__(self, benchmark: str, flags: Mapping[str, Any], study: Study | None = None) -> None:
        self.standard = standard = _standard(benchmark)
        self.study = study = study or Study()
        self.title = study.title or standard.title
        self._given = merge(study.settings, flags)
        asked = merge(standard.settings, {"methods": list(study.rows)} if study.rows else {}, self._given)
        self.launch = Launch.build({key: value for key, value in asked.items() if key in Launch.model_fields})
        self._is_small = self.launch.profile == "small"  # the paper profile, reduced
        self._is_paper = self.launch.profile == "paper" or self._is_small
        profile = read_yaml(find_conf("profile", "paper" if self._is_small else self.launch.profile))
        self._reduction = read_yaml(find_conf("profile", "small")) if self._is_small else {}
        is_embedded = asked.get("data", "demo") in EMBEDDED
        self._below = merge(
            standard.settings,
            standard.demo if is_embedded else {"cross": []},
            standard.paper if self._is_paper and standard.paper else profile,
            self._reduction,
        )

    def suit(self, implied: Mapping[str, Any]) -> None:
        """Add the defaults that follow from the data, below all that the user gives."""
        self._below = merge(self._below, implied)

    def _resolve(self, *layers: Mapping[str, Any]) -> Settings:
        merged = merge(self._below, *layers)
        return Settings.build({key: value for key, value in merged.items() if key not in Launch.model_fields})

    def shared(self) -> Settings:
        """The settings before any row changes them."""
        return self._resolve(self._given)

    def chosen_rows(self) -> dict[str, Row]:
        standard, own = self.standard.rows, self.study.rows
        scans = self.shared().head.kind == "scan"
        rows = {name: _row(name, standard, own, scans) for name in self.launch.methods if name.lower() != CONTROL}
        return {_label(name, standard | own): row for name, row in rows.items()}

    def add_base(self, rows: dict[str, Row]) -> dict[str, Row]:
        """Every continual table has the base model, unless its head is one that no gradient trains."""
        shared = self.shared()
        has_base = shared.course != "joint" and shared.head.kind not in CLOSED_FORM_HEADS
        return rows | {BASE: _packaged("cl").rows[BASE]} if has_base and BASE not in rows else rows

    def method(self, name: str, row: Row, has_pictures_only: bool = False) -> Method:
        grid = row.tune if self.shared().tune else {}
        points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        own = merge(row.paper if self._is_paper else {}, self._reduction, row.small if self._is_small else {})
        trials = [self._resolve(own, self._given, row.settings, point) for point in points]
        return Method(name, trials, "; ".join(filter(None, [row.adapted, row.on_pictures * has_pictures_only])))


def _label(name: str, rows: Mapping[str, Row]) -> str:
    label = name.lower() if name.lower() in rows or name in rows else re.split(r"[.:]", name)[-1].lower()
    if not re.fullmatch(r"\w[\w.=+-]*", label):
        raise VrqaError(f"the row name {name!r} may hold only letters, digits and . = + - _")
    return label


def _row(name: str, standard: Mapping[str, Row], own: Mapping[str, Row], takes_policies: bool = False) -> Row:
    row = own.get(name) or own.get(name.lower()) or standard.get(name.lower())
    if row is None and re.search(r"[.:]", name):
        is_policy = takes_policies and not hasattr(import_object(name), "training_step")
        return Row(
            settings={"head.scan.rule" if is_policy else "learner": name}, tune=next(iter(standard.values())).tune
        )
    if row is None:
        known = {**standard, **own}
        raise VrqaError(f"no method {name!r}; give a class path or one of: {', '.join(known)}{suggestion(name, known)}")
    if row.like is None:
        return row
    parent = _row(row.like, standard, {})
    merged = {name: merge(getattr(parent, name), getattr(row, name)) for name in ("settings", "paper", "small")}
    replaced = {name: getattr(row, name) or getattr(parent, name) for name in ("tune", "adapted", "on_pictures")}
    return Row.checked(merged | replaced)
