"""Run folders. Predictions are the record: every table and figure is a function of these files."""

import platform
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from vrqa import __version__
from vrqa.data.splits import pixel_blind, split_table, union
from vrqa.errors import VrqaError
from vrqa.experiment.plan import CONTROL, Method, Plan
from vrqa.objectives.metrics import agreement, undefined
from vrqa.sheets import read_csv, write_csv
from vrqa.spec import flatten
from vrqa.storage import read_json, read_versioned, write_json

FORMAT = 1
PACKAGES = ("torch", "pytorch-lightning", "timm", "av", "numpy", "pandas", "scipy")
OVERALL = "Overall"
CROSS = "cross"


def job_folder(out: Path, method: str, seed: int) -> Path:
    return out / "runs" / method / f"seed-{seed}"


def is_finished(job: Path) -> bool:
    return (job / "result.json").exists()


def _refuse_change(place: object, before: dict[str, Any], now: dict[str, Any]) -> None:
    before, now = flatten(before), flatten(now)
    # A setting that an earlier release did not have counts as unchanged.
    keys = [key for key in now | before if key in before or key.startswith("options.")]
    if changed := [f"{key} ({before.get(key)} → {now.get(key)})" for key in keys if before.get(key) != now.get(key)]:
        raise VrqaError(f"{place} holds results of other settings or data: {', '.join(changed)}. Choose another OUT")


def trial_settings(method: Method) -> dict[str, Any]:
    return {
        f"trial-{index}": trial.model_dump(mode="json", exclude={"data", "cross"})
        for index, trial in enumerate(method.trials)
    }


def claim(plan: Plan) -> None:
    """Create the folder, or check that what it holds came from the same settings and data."""
    out, path = plan.out, plan.out / "run.json"
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".lock"):
        if path.exists():
            record = read_versioned(path, FORMAT)
            _refuse_change(out, record["settings"], plan.identity())
        elif any(out.glob("*.csv")) or any(out.glob("tables.*")):
            raise VrqaError(f"{out} holds tables that are not a vrqa run's; choose another OUT")
        else:
            versions = {"vrqa": __version__, "python": platform.python_version()} | {
                name: version(name) for name in PACKAGES
            }
            record = {
                "format": FORMAT,
                "benchmark": plan.benchmark,
                "settings": plan.identity(),
                "versions": versions,
            }
            record |= {"methods": {}, "datasets": []}
        for method in plan.methods:
            known = record["methods"].setdefault(
                method.name, {"adapted": method.adapted, "trials": trial_settings(method)}
            )
            _refuse_change(f"{out} ({method.name})", known["trials"], trial_settings(method))
        record["title"] = plan.title
        record["seeds"] = sorted({*record.get("seeds", []), *plan.launch.seeds})
        record["datasets"] = [
            {
                "name": data.name,
                "labels": data.labels,
                "note": data.note,
                "lower_is_better": data.lower_is_better,
            }
            for data in (plan.dataset, *plan.cross)
        ]
        write_json(path, record)
        write_csv(out / "items.csv", plan.dataset.items)


def _control(plan: Plan, seed: int) -> pd.DataFrame:
    """The pixel-blind predictions after each session, from all training labels up to then."""
    items, sessions = plan.dataset.items, plan.sessions(seed)
    first = int(len(sessions) > 1)
    parts = []
    for index in range(first, len(sessions)):
        predicted = pixel_blind(items.loc[union("", sessions[: index + 1]).train], items)
        parts += [
            items.loc[chosen, ["item", "source", "subset", "mos"]].assign(
                prediction=predicted, after=sessions[index].name, session=session.name, role=role
            )
            for session in sessions[first:]
            for role, chosen in (("val", session.val), ("test", session.test))
        ]
    mean = items.loc[union("", sessions).train, "mos"].mean()
    for data in plan.cross:
        unseen = data.items.loc[plan.unseen(data, seed), ["item", "source", "subset", "mos"]]
        parts.append(unseen.assign(prediction=mean, after=sessions[-1].name, session=data.name, role=CROSS))
    return pd.concat(parts).assign(method=CONTROL, seed=seed)


def subsets_of(predictions: pd.DataFrame) -> dict[str, list[str]]:
    """Table columns and the subsets in each: 7A, 7B, 7A&B, …, Overall."""
    names = sorted(set(predictions["subset"]) - {"", OVERALL}, key=lambda name: (len(name), name))
    columns = {}
    for name in names:
        columns[name] = [name]
        if name.endswith("B") and name[:-1].isdigit() and f"{name[:-1]}A" in names:
            columns[f"{name[:-1]}A&B"] = [f"{name[:-1]}A", name]
    return columns | {OVERALL: list(set(predictions["subset"]))}


def summarise(predictions: pd.DataFrame) -> pd.DataFrame:
    columns, rows = subsets_of(predictions), []
    for (method, seed), run in predictions.groupby(["method", "seed"], sort=False):
        for column, subsets in columns.items():
            pair = run.loc[run["subset"].isin(subsets), ["prediction", "mos"]].to_numpy().T
            where = {"method": method, "seed": seed, "subset": column}
            rows.append(where | agreement(*pair) | {"items": pair.shape[1], "undefined": undefined(*pair)})
    return pd.DataFrame(rows)


def final(sessions: pd.DataFrame, role: str) -> pd.DataFrame:
    """The last model's rows for one role."""
    last = sessions.groupby(["method", "seed"])["after"].transform("last")
    return sessions[(sessions["after"] == last) & (sessions["role"] == role)]


def collect(plan: Plan) -> "Run":
    """Gather every finished job in the folder into its top-level files."""
    out = plan.out
    with FileLock(out / ".lock"):
        record = read_versioned(out / "run.json", FORMAT)
        jobs = [(name, seed, job_folder(out, name, seed)) for name in record["methods"] for seed in record["seeds"]]
        jobs = [job for job in jobs if is_finished(job[2])]
        seeds = sorted({*plan.launch.seeds, *(seed for _, seed, _ in jobs)})
        parts = [read_csv(job / "predictions.csv").assign(method=name, seed=seed) for name, seed, job in jobs]
        sessions = pd.concat([*parts, *(_control(plan, seed) for seed in seeds)], ignore_index=True)
        sessions = sessions[list(dict.fromkeys(["method", "seed", *sessions.columns]))]
        predictions = final(sessions, "test").drop(columns=["after", "role"])
        write_csv(out / "sessions.csv", sessions)
        write_csv(out / "predictions.csv", predictions)
        write_csv(out / "summary.csv", summarise(predictions))
        write_csv(
            out / "splits.csv",
            pd.concat(split_table(plan.dataset.items, plan.sessions(seed), seed) for seed in seeds),
        )
    return Run(out)


@dataclass(frozen=True)
class Run:
    """A run folder, read on demand."""

    folder: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "folder", Path(self.folder))
        if not all((self.folder / name).is_file() for name in ("run.json", "splits.csv")):
            raise VrqaError(f"{self.folder} is not a finished run folder")

    @cached_property
    def record(self) -> dict[str, Any]:
        return read_versioned(self.folder / "run.json", FORMAT)

    @cached_property
    def items(self) -> pd.DataFrame:
        return read_csv(self.folder / "items.csv")

    @cached_property
    def splits(self) -> pd.DataFrame:
        return read_csv(self.folder / "splits.csv")

    @cached_property
    def sessions(self) -> pd.DataFrame:
        return read_csv(self.folder / "sessions.csv")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return read_csv(self.folder / "predictions.csv")

    @cached_property
    def summary(self) -> pd.DataFrame:
        return read_csv(self.folder / "summary.csv")

    @cached_property
    def results(self) -> pd.DataFrame:
        """Each job's costs, chosen trial and validation metrics."""
        jobs = self.predictions[["method", "seed"]].drop_duplicates().itertuples(index=False)
        return pd.DataFrame(
            {"method": method, "seed": seed} | read_json(self.job(method, seed) / "result.json")
            for method, seed in jobs
            if method != CONTROL
        )

    def job(self, method: str, seed: int) -> Path:
        return job_folder(self.folder, method, seed)

    def settings_of(self, method: str, seed: int) -> dict[str, Any]:
        return self.record["methods"][method]["trials"][read_json(self.job(method, seed) / "result.json")["trial"]]


def find_runs(folder: Path) -> list[Run]:
    """The folder itself, or else the run folders up to two levels below it."""
    found = [path.parent for depth in ("", "*/", "*/*/") for path in sorted(folder.glob(f"{depth}splits.csv"))]
    if not found:
        raise VrqaError(f"{folder} holds no finished run; `make benchmark-cl` makes one")
    return [Run(path) for path in (found[:1] if found[0] == folder else found)]
