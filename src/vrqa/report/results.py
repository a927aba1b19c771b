"""What a benchmark adds to its folder once the predictions are in."""

from pathlib import Path

import pandas as pd

from vrqa.data.predictions import PredictionTable
from vrqa.report.measures import check_breakdown, continual_metrics
from vrqa.report.tables import tables_of
from vrqa.runs import OTHERS, Run
from vrqa.settings.schema import Launch
from vrqa.sheets import write_csv
from vrqa.storage import digest, file_digest, write_json
from vrqa.table import write_tables


def check_request(items: pd.DataFrame, launch: Launch) -> None:
    """Refuse before training what `write_results` would refuse after it."""
    check_breakdown(items, launch.by)
    for file in launch.predictions:
        PredictionTable(Path(file).expanduser(), items)


def write_results(run: Run, launch: Launch) -> Run:
    """The tables as `launch` asks for them. Other tools' rows stay in the folder for later calls."""
    with run.lock:
        run = Run(run.folder, launch.predictions)
        if launch.predictions:
            write_csv(run.folder / OTHERS, run.other_predictions)
        record = run.record | {"aggregate": launch.aggregate, "by": launch.by, "tabled": None}
        others = run.folder / OTHERS
        tabled = digest(record, others.exists() and file_digest(others))
        files = ["tables.md", "tables.tex", *["continual.csv"] * (record["benchmark"] == "cl")]
        if run.record.get("tabled") != tabled or not all((run.folder / name).exists() for name in files):
            write_json(run.folder / "run.json", record)
            run = Run(run.folder)
            if "continual.csv" in files:
                write_csv(run.folder / "continual.csv", continual_metrics(run))
            write_tables(run.folder, tables_of(run))
            write_json(run.folder / "run.json", record | {"tabled": tabled})
    return Run(run.folder)
