"""The figures of each method and repeat that a table may show, overall or broken down."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from vrqa.errors import VrqaError
from vrqa.runs import JOB, OVERALL, Run, summarise
from vrqa.table import DASH

MAX_GROUPS = 60


class Column(NamedTuple):
    name: str
    digits: int
    sign: int  # 1 where more is better, −1 where less is

    @property
    def heading(self) -> str:
        return f"{self.name} {'↑' if self.sign > 0 else '↓'}"


COLUMNS = {
    "srcc": Column("SRCC", 3, 1),
    "plcc": Column("PLCC", 3, 1),
    "rl2e": Column("RL2E", 4, -1),
    "krcc": Column("KRCC", 3, 1),
    "rmse": Column("RMSE", 3, -1),
    "plcc_fitted": Column("Fitted PLCC", 3, 1),
    "average_srcc": Column("Average SRCC", 3, 1),
    "forgetting": Column("Forgetting", 3, -1),
    "backward_transfer": Column("BWT", 3, 1),
    "forward_transfer": Column("FWT", 3, 1),
}
CONTINUAL = list(COLUMNS)[-4:]


def over_repeats(values: pd.Series, digits: int = 3, aggregate: str = "mean", spread: bool = True) -> str:
    """A figure that is undefined for any repeat is undefined."""
    if values.isna().any():
        return DASH
    return f"{values.agg(aggregate):z.{digits}f}" + (
        f" ± {values.std():.{digits}f}" if spread and len(values) > 1 else ""
    )


def session_matrix(scores: pd.DataFrame, aggregate: str = "mean") -> pd.DataFrame:
    """Test SRCC after each session (rows) on each (columns), of one method and order. A first row may precede all."""
    after = scores["after"].unique()
    matrix = scores.groupby(["after", "session"])["srcc"].agg(aggregate, skipna=False).unstack()
    return matrix.reindex(index=after, columns=[name for name in after if name in matrix.columns])


def _transfer(scores: pd.DataFrame) -> dict[str, float]:
    """Lopez-Paz and Ranzato's (2017) figures, and Chaudhry et al.'s (2018) forgetting, with SRCC for accuracy."""
    (rows, after), (columns, sessions) = (pd.factorize(scores[name].to_numpy()) for name in ("after", "session"))
    srcc = np.full((len(after), len(sessions)), np.nan)
    srcc[rows, columns] = scores["srcc"].to_numpy()
    figures = {"average_srcc": srcc[-1].mean()}
    learned = [row for row, name in enumerate(after) if name in sessions]
    if len(learned) < 2:
        return figures
    srcc = srcc[:, [sessions.tolist().index(after[row]) for row in learned]]
    matrix = srcc[learned]
    earlier = range(len(learned) - 1)
    figures["forgetting"] = np.mean([matrix[at:, at].max() - matrix[-1, at] for at in earlier])
    figures["backward_transfer"] = np.mean(matrix[-1, :-1] - matrix.diagonal()[:-1])
    if learned[0]:  # an untrained model may predict a constant, which ranks nothing
        figures["forward_transfer"] = np.mean(matrix.diagonal(1) - np.nan_to_num(srcc[0, 1:]))
    return figures


def continual_metrics(run: Run) -> pd.DataFrame:
    jobs = run.session_srcc.groupby(JOB, sort=False)
    rows = [dict(zip(JOB, job, strict=True)) | _transfer(scores) for job, scores in jobs]
    return pd.DataFrame(rows, columns=[*JOB, *CONTINUAL])


def order_names(run: Run) -> dict[int, str]:
    return {index: " → ".join(names) for index, names in enumerate(run.record.get("orders", []))} or {0: "as run"}


def check_breakdown(items: pd.DataFrame, by: Sequence[str]) -> None:
    known = [*(name for name in items if name not in ("file", "item", "path")), "order"]
    for name in by:
        if name not in known:
            raise VrqaError(f"the manifest has no column {name!r} to break down by; there are {', '.join(known)}")
        if name != "order" and (count := items[name].nunique()) > MAX_GROUPS:
            raise VrqaError(f"{name} has {count} values, and a breakdown takes at most {MAX_GROUPS}")


def _natural(name: str) -> tuple[float, str]:
    number = pd.to_numeric(name, errors="coerce")
    return (np.inf if np.isnan(number) else number, name)


def _by_column(run: Run, column: str) -> pd.DataFrame:
    if column == "subset" or (column == "dataset" and len(run.datasets) > 1):
        return run.summary[run.summary["subset"] != OVERALL].rename(columns={"subset": "group"})
    values = run.predictions["item"].map(run.items.set_index("item")[column]).fillna("").map(str).replace("", "none")
    parts = {
        name: summarise(run.predictions[values == name].assign(subset="")) for name in sorted(set(values), key=_natural)
    }
    return pd.concat(part[part["subset"] == OVERALL].assign(group=name) for name, part in parts.items())


def measured(run: Run, by: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each method, repeat and `group`. The group is Overall, and each value of the columns `by`."""
    if set(by) - {"subset", "order"}:
        check_breakdown(run.items, by)
    rows = run.summary[run.summary["subset"] == OVERALL].assign(group=OVERALL)
    if run.record["benchmark"] == "cl":
        rows = rows.merge(continual_metrics(run), how="left", on=JOB)
    rows = pd.concat([*(_by_column(run, column) for column in by if column != "order"), rows], ignore_index=True)
    if "order" in by:
        orders = rows["order"].map(order_names(run))
        named = orders if list(by) == ["order"] else orders + ": " + rows["group"]
        each = rows.assign(group=named).sort_values("order", kind="stable")
        rows = pd.concat([each, rows[rows["group"] == OVERALL]], ignore_index=True)
    return rows


def cells_of(
    rows: pd.DataFrame, column: str, aggregate: str, digits: int | None = None, spread: bool = True
) -> pd.DataFrame:
    """One column of `measured` as text, with methods down and groups across."""
    digits = COLUMNS[column].digits if digits is None else digits
    cells = rows.groupby(["method", "group"], sort=False)[column].agg(over_repeats, digits, aggregate, spread).unstack()
    cells = cells.reindex(index=rows["method"].unique(), columns=rows["group"].unique())
    return cells.fillna(DASH).rename_axis(index="method", columns=None)
