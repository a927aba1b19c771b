"""A run folder's tables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from vrqa.data.provenance import share
from vrqa.data.splits import SPLIT_NAMES
from vrqa.report.measures import COLUMNS, CONTINUAL, cells_of, measured, order_names, over_repeats, session_matrix
from vrqa.report.models import model_notes
from vrqa.runs import CROSS, JOB, OVERALL, REPEAT, Run, summarise, with_repeats
from vrqa.spec import CONF, read_yaml
from vrqa.table import DASH, Table

HEADINGS = {name: COLUMNS[name].heading for name in ("srcc", "plcc", "rl2e")}  # the papers' columns
DIGITS = {name: column.digits for name, column in COLUMNS.items()}


def leaked_share(splits: pd.DataFrame) -> float:
    """The share of test items whose source also trains."""
    splits = with_repeats(splits)
    trained = (splits["role"] == "train").groupby([splits[name] for name in (*REPEAT, "source")]).transform("any")
    return float(trained[splits["role"] == "test"].mean())


def _count(values: pd.Series) -> str:
    return str(values.min()) if values.min() == values.max() else f"{values.min()}{DASH}{values.max()}"


def direction(lower_is_better: bool) -> str:
    return f"{'Lower' if lower_is_better else 'Higher'} scores are better."


def _repeats(run: Run, methods: Collection[str], aggregate: str, spread: bool) -> str:
    counts = run.summary.groupby("method")[REPEAT].nunique()
    counts = counts[counts.index.isin(methods)] if counts.index.isin(methods).any() else counts
    parts = [f"{_count(counts[name])} {name}s" for name in REPEAT if counts[name].max() > 1]
    centre = aggregate.capitalize() + " ± standard deviation" * spread
    return f"{centre} over {' × '.join(parts)}." if parts else "One seed."


def provenance(run: Run, methods: Collection[str], aggregate: str, spread: bool) -> str:
    """What every table must say about its data, and about the repeats of the `methods` that it shows."""
    data, settings = run.record["datasets"][0], run.record["settings"]
    tests = run.splits[run.splits["role"] == "test"].groupby(REPEAT)
    sets = [
        f"{part['note'] or part['name']}. Labels: {part['labels']}. {direction(part['lower_is_better'])}"
        for part in run.datasets
    ]
    # A record without `split_by` took its sources from the manifest, not from content.
    split_by = data.get("split_by", "source" if settings["protocol"] == "source" else "item")
    leak = "leaked" if "split_by" in data else "share a source name with training (content was not compared)"
    return (
        f"{' '.join(sets)}{' Overall figures are means over the datasets.' * (len(sets) > 1)} "
        f"Split {SPLIT_NAMES[split_by]}: "
        f"{_count(tests['source'].nunique())} test sources, {_count(tests.size())} test items, "
        f"{share(leaked_share(run.splits))} {leak}. Profile: {settings['profile']}"
        f"{', tuned on validation items' if settings['tune'] else ''}"
        f"{', online (one pass a session)' if settings['stream'].get('online') else ''}. "
        f"{_repeats(run, methods, aggregate, spread)}"
    )


def run_names(runs: Sequence[Run]) -> list[str]:
    names = [run.folder.resolve().name for run in runs]
    return names if len(set(names)) == len(names) else [f"run{index + 1}" for index in range(len(runs))]


def annotated(
    table: Table, runs: Mapping[str, Run], aggregate: str = "", spread: bool = True, are_rows_prefixed: bool = False
) -> Table:
    """The table with its data, trunks and adapted rows. `runs` is keyed by name."""
    rows = {row: table.names.get(row, row) for row in table.cells.index}
    said, adapted = {}, frozenset[str]()
    for name, run in runs.items():
        prefix = f"{name}/" if are_rows_prefixed else ""
        models, marked = model_notes(run, rows, prefix)
        about = provenance(run, [str(row).removeprefix(prefix) for row in rows], aggregate or run.aggregate, spread)
        said[name], adapted = [about, *models], adapted | marked
    notes = [
        note
        if all(note in other for other in said.values())
        else f"{name}: {note}".replace(f"{name}: {name}.", f"{name}.")
        for name, own in said.items()
        for note in own
    ]
    return replace(table, notes=[*dict.fromkeys(notes), *table.notes], adapted=adapted)


def dash_notes(summary: pd.DataFrame) -> list[str]:
    undefined = summary[summary["undefined"] != ""].groupby("undefined", sort=False)["method"].unique()
    return [f"{DASH} undefined for {', '.join(methods)}: {reason}." for reason, methods in undefined.items()]


def metric_cells(summary: pd.DataFrame, aggregate: str = "mean", columns: Sequence[str] = (*HEADINGS,)) -> pd.DataFrame:
    overall = summary[summary["subset"] == OVERALL].assign(group=OVERALL)
    return pd.DataFrame({COLUMNS[name].heading: cells_of(overall, name, aggregate)[OVERALL] for name in columns})


def _add_published(run: Run, cells: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    by_dataset = read_yaml(CONF / "published.yaml")[run.record["benchmark"]]
    if not (published := by_dataset.get(run.record["datasets"][0]["name"])):
        return cells
    figures = pd.DataFrame.from_dict(published["rows"], orient="index").rename(
        columns=lambda name: f"{name.upper()} (published)"
    )
    notes.append(f"Published figures are their authors', not reproduced here: {published['protocol']}")
    order = list(dict.fromkeys([*cells.index, *figures.index]))
    figures = figures.map(lambda value: "" if np.isnan(value) else f"{value:g}")
    return cells.join(figures, how="outer").reindex(order).fillna("").rename_axis("method")


def overall_table(run: Run, rows: pd.DataFrame) -> Table:
    cells, notes, title = metric_cells(rows, run.aggregate), dash_notes(rows), run.record["title"]
    if len(run.datasets) > 1:
        each = cells_of(run.summary.assign(group=run.summary["subset"]), "srcc", run.aggregate).drop(columns=OVERALL)
        cells = cells.join(each.add_prefix("SRCC on "))
    if run.record["benchmark"] == "cl":
        title += ": the last model on the test items of all sessions" + ", pooled" * (len(run.datasets) == 1)
        cells = cells.join(metric_cells(rows, run.aggregate, ["forgetting"]))
        notes.append(f"Forgetting is {DASH} without earlier sessions, or where a session's SRCC is undefined.")
    if "visited" in run.predictions:
        viewing = run.predictions.groupby(JOB)[["visited", "encoded", "fault_in_view"]].mean().groupby("method")
        cells["Visited"] = viewing["visited"].mean().map("{:.0f}".format).replace("nan", "")
        cells["Encoded"] = viewing["encoded"].mean().map("{:.1f}".format).replace("nan", "")
        if run.predictions["fault_in_view"].notna().any():
            cells["Fault in view ↑"] = viewing["fault_in_view"].agg(over_repeats, 3, run.aggregate).replace(DASH, "")
        notes.append("Visited and encoded count viewports an item; each viewing rule also encodes the global view.")
    cells = _add_published(run, cells, notes)
    return Table("overall", title, cells, notes)


def further_table(run: Run, rows: pd.DataFrame) -> Table:
    columns = [name for name in COLUMNS if name in rows and name not in HEADINGS and rows[name].notna().any()]
    note = "Fitted PLCC follows a logistic fit to the test items. RMSE is in the labels' units, with no fit."
    if set(CONTINUAL) & set(columns):
        note += " Average SRCC is the last model's mean over sessions. BWT and FWT are backward and forward transfer."
    return Table("further", "Further metrics", metric_cells(rows, run.aggregate, columns or ["krcc"]), [note])


def breakdown_tables(run: Run) -> Iterator[Table]:
    asked = ["subset"] * (run.summary["subset"].nunique() > 1) + ["order"] * (run.summary["order"].nunique() > 1)
    for by in dict.fromkeys([*asked, *run.record.get("by", [])]):
        rows = measured(run, [by])
        for name in [*HEADINGS, *["forgetting"] * (by == "order" and "forgetting" in rows)]:
            cells = cells_of(rows, name, run.aggregate)
            title = f"{COLUMNS[name].heading} by {'dataset' if by == 'subset' and len(run.datasets) > 1 else by}"
            notes = dash_notes(rows) if (cells == DASH).any(axis=None) else []
            yield Table(name if by == "subset" else f"{name}-by-{by}", title, cells, notes)


def matrix_tables(run: Run) -> Iterator[Table]:
    orders = run.session_srcc.groupby("order")
    for order, scores in orders:
        matrices = {name: session_matrix(own, run.aggregate) for name, own in scores.groupby("method", sort=False)}
        if not (matrices := {name: matrix for name, matrix in matrices.items() if matrix.size}):
            continue
        figures = pd.concat(matrices, names=["method", "after"])
        cells = figures.map(lambda value: DASH if np.isnan(value) else f"{value:z.3f}").reset_index("after")
        notes = [f"{DASH} undefined: constant predictions, or fewer than 3 items."] * bool(
            figures.isna().any(axis=None)
        )
        title = f"SRCC on each session's test items after each session ({run.aggregate}s)"
        which = f", in the order {order_names(run)[order]}" if len(orders) > 1 else ""
        yield Table(f"matrix-{order}" if order else "matrix", title + which, cells, notes)


def cost_table(run: Run) -> Table:
    costs = run.results.groupby("method", sort=False)[["parameters", "seconds", "stored_bytes", "paper_bytes"]].mean()
    cells = {
        "Trained parameters (M)": (costs["parameters"] / 1e6).map("{:.3f}".format),
        "Training time (s)": costs["seconds"].map("{:.1f}".format),
        "Stored (MB)": (costs["stored_bytes"] / 1e6).map("{:.2f}".format),
        "Stored in the paper profile (MB)": (costs["paper_bytes"] / 1e6).map("{:.2f}".format),
    }
    note = "Time is that of the sessions, without the cache and the shared base model. Frames are stored as uint8."
    return Table("costs", "Costs", pd.DataFrame(cells), [note])


def _cross_leak(run: Run, name: str) -> str:
    if not (measured := run.record.get("cross", {}).get(name)):
        return "leak not measured"
    left_out = _count(pd.Series(measured["left_out"]))
    return f"{left_out} items that show a training scene are left out; {share(np.mean(measured['leaked']))} leaked"


def cross_tables(run: Run) -> Iterator[Table]:
    trained_on, *others = run.record["datasets"]
    for data in others:
        name, key = data["name"], f"cross-{data['name']}"
        title = f"Across sets: {trained_on['name']} to {name}"
        rows = run.sessions[(run.sessions["role"] == CROSS) & (run.sessions["session"] == name)]
        if rows.empty:
            cells = pd.DataFrame(DASH, run.summary["method"].drop_duplicates(), [HEADINGS["srcc"], HEADINGS["plcc"]])
            yield Table(key, title, cells, [f"Nothing of {name} could be tested: training has seen all its sources."])
            continue
        summary, sources = (
            summarise(rows.assign(subset="", dataset=""), {}),
            _count(rows.groupby(REPEAT)["source"].nunique()),
        )
        notes = [
            f"Tested on {sources} sources of {name}; {_cross_leak(run, name)}. "
            f"Their labels: {data['labels']}. {direction(data['lower_is_better'])}",
            *dash_notes(summary),
        ]
        if published := read_yaml(CONF / "published.yaml")["cross"].get(f"{trained_on['name']} to {name}"):
            note = "Published for RL-ScanIQA, trained on one set and tested on the other: SRCC {}, PLCC {}."
            notes.append(note.format(*published))
        yield Table(key, title, metric_cells(summary, run.aggregate, ["srcc", "plcc"]), notes)


def headline(run: Run) -> Table:
    return annotated(overall_table(run, measured(run)), {"": run})


def tables_of(run: Run) -> list[Table]:
    """The headline table comes last."""
    rows = measured(run)
    tables = [*breakdown_tables(run), *cross_tables(run), further_table(run, rows)]
    if run.record["benchmark"] == "cl" and len(run.results):
        tables += [*matrix_tables(run), cost_table(run)]
    return [annotated(table, {"": run}) for table in (*tables, overall_table(run, rows))]
