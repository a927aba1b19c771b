"""`vrqa evaluate`: a checkpoint, or another tool's predictions, on a dataset's split."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from vrqa.data.datasets import load_dataset
from vrqa.data.manifest import Dataset
from vrqa.data.predictions import DIRECTIONS, PredictionTable
from vrqa.data.pretrained_scenes import marked
from vrqa.data.provenance import describe_leak, known_to, recorded_direction, share
from vrqa.data.splits import SHARES, SPLIT_NAMES, assign_roles, pixel_blind, split_by
from vrqa.errors import VrqaError
from vrqa.models.specs import EncoderSpec, Scale
from vrqa.objectives.agreement import LOGISTIC_PARAMETERS
from vrqa.report.models import describe
from vrqa.report.tables import DIGITS, HEADINGS
from vrqa.report.tables import direction as direction_note
from vrqa.runs import summarise
from vrqa.sheets import WORKBOOK_SUFFIXES
from vrqa.table import DASH, Table

if TYPE_CHECKING:
    from vrqa.scoring.scorer import Scorer


def _encoder_of(scorer: "Scorer") -> EncoderSpec:
    return EncoderSpec.checked(scorer.predictor.description["spec"]["encoder"])


def trunk_note(scorer: "Scorer") -> str:
    return f"Trunk: {describe(_encoder_of(scorer).plain())}."


def _model_predictions(scorer: "Scorer", dataset: Dataset, chosen: pd.DataFrame) -> np.ndarray:
    """In the model's units, mirrored within its scale if that runs against the labels."""
    from vrqa.scoring.items import assess_items

    scores = np.array([scorer.on_scale(one.score) for one in assess_items(scorer, chosen)])
    scale, known = scorer.predictor.scale, scorer.predictor.description.get("trained_on", {}).get("scales", {})
    for part in dataset.parts or [dataset]:
        rows = (chosen["dataset"] == part.name).to_numpy() if dataset.parts else slice(None)
        if part.name in known:  # a model of several datasets knows the units of each
            own = Scale.spanning(known[part.name], part.lower_is_better)
            scores[rows] = own.from_training(scale.to_training(scores[rows]))
        elif (scale.unit < 0) != part.lower_is_better:
            scores[rows] = scale.worst + scale.best - scores[rows]
    return scores


def _table_predictions(
    path: Path, dataset: Dataset, chosen: pd.DataFrame, seed: int, fold: int, direction: str | None
) -> dict[str, np.ndarray]:
    """In the direction of each dataset's labels."""
    table, parts = PredictionTable(path, dataset.items), []
    for part in dataset.parts or [dataset]:
        rows = chosen[chosen["dataset"] == part.name] if dataset.parts else chosen
        parts.append(pd.DataFrame(table.of(rows, part.lower_is_better, seed, fold, direction), rows.index))
    return {str(name): values.to_numpy() for name, values in pd.concat(parts).loc[chosen.index].items()}


def _cells(predictions: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    summary = summarise(predictions)
    headings = HEADINGS | {"plcc_fitted": "PLCC, logistic ↑"}
    cells = summary[["method", "subset"]].copy()
    for name, heading in headings.items():
        cells[heading] = [DASH if np.isnan(value) else f"{value:.{DIGITS[name]}f}" for value in summary[name]]
    too_few = (summary["undefined"] == "") & (summary["items"] <= LOGISTIC_PARAMETERS)
    reasons = set(summary["undefined"].mask(too_few, "too few items for the logistic fit")) - {""}
    return cells.set_index("method"), [f"{DASH} undefined: {reason}." for reason in sorted(reasons)]


def evaluate(
    subject: str,
    data: str,
    split: str = "test",
    seed: int | None = None,
    protocol: Any = None,
    labels: str | None = None,
    device: str = "auto",
    lower_is_better: bool | None = None,
    predictions: str | None = None,
    plugins: Collection[str] = (),
    folds: int | None = None,
    fold: int | None = None,
) -> Table:
    """A model's test items leave out the scenes that it has seen, unless the user's own split shares them."""
    dataset, origin, scorer = load_dataset(data, labels, lower_is_better), dict[str, Any](), None
    if Path(subject).suffix.lower() not in (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES):
        from vrqa.scoring.scorer import Scorer

        if predictions:
            raise VrqaError("--predictions is for a table; a model knows its own direction")
        scorer = Scorer(subject, device=device, plugins=plugins)
        origin = scorer.predictor.description.get("trained_on", {})
        if lower_is_better is None:
            dataset = dataset.directed(recorded_direction(origin, dataset, scorer.predictor.scale.unit < 0))
        if origin.get("split_follows_pretraining"):
            dataset = marked(dataset, _encoder_of(scorer))
    seed, protocol = origin.get("seed", 0) if seed is None else seed, protocol or origin.get("protocol", "source")
    items, kind = dataset.items, split_by(dataset.items, protocol)
    if folds and kind == "manifest":
        raise VrqaError("the manifest has a split column, so --folds cannot apply")
    folds, fold = folds or origin.get("folds"), origin.get("fold", 0) if fold is None else fold
    if fold not in range(folds or 1):
        raise VrqaError(f"there is no fold {fold}: give --folds N, and --fold from 0 to N − 1")
    drawn = (origin.get("split", SHARES), folds, fold) if kind != "manifest" else ()
    roles = pd.Series("all", items.index) if split == "all" else assign_roles(items, protocol, seed, *drawn)
    chosen, training = items[roles == split], items[roles == "train"]
    if chosen.empty:
        raise VrqaError(f"the split of {dataset.name} has no {split} rows; choose another --split")
    shares_with_training = items["source"].isin(items["source"][roles.isin(("train", "val"))])

    notes = []
    if scorer:
        if split == "test":
            is_known = known_to(origin, dataset)
            # A continual model trained on all of its base category, so its run tested none of it.
            is_base = (items["category"] == origin.get("base")) & is_known.any()
            left_out = ((is_known & ~shares_with_training) | is_base)[chosen.index]
            if left_out.all():
                raise VrqaError(f"{subject} has learned from every test source; --split all scores them regardless")
            chosen = chosen[~left_out]
            if left_out.any():
                notes.append(f"{left_out.sum()} test items are left out: the model knows their source or category.")
        notes.append(trunk_note(scorer))
        methods = {"model": _model_predictions(scorer, dataset, chosen)}
        leak, predicts_lower = describe_leak(origin, dataset, chosen.index), scorer.predictor.scale.unit < 0
    else:
        methods = _table_predictions(Path(subject), dataset, chosen, seed, fold, predictions)
        leak = "leak not measured: a table does not say what its tool has seen"
        if len(training):
            in_training = chosen["source"].isin(training["source"]).mean()
            leak += f", and {share(in_training)} share a source with the split's training"
        predicts_lower = DIRECTIONS.get(predictions or "", dataset.lower_is_better)
    parts = dataset.parts or [dataset]
    if (scorer or predictions) and any(predicts_lower != part.lower_is_better for part in parts):
        notes.append("Predictions that run against the labels are mirrored.")
    if len(training):
        methods.setdefault("pixel-blind", pixel_blind(training, chosen).to_numpy())

    labelled = chosen.filter(["dataset", "subset", "mos"])
    rows = [labelled.assign(method=name, seed=seed, prediction=one) for name, one in methods.items()]
    cells, undefined = _cells(pd.concat(rows))
    how = "" if split == "all" else f", {SPLIT_NAMES[kind]}, seed {seed}"
    how += f", fold {drawn[2]} of 0 to {drawn[1] - 1}" if how and drawn and drawn[1] else ""
    directions = " ".join(f"{part.name}: " * (len(parts) > 1) + direction_note(part.lower_is_better) for part in parts)
    about = (
        f"{dataset.note or dataset.name}. Labels: {dataset.labels}. {directions} "
        f"Split: {split}{how}; {len(chosen)} items of {chosen['source'].nunique()} sources; {leak}."
    )
    units = "The logistic is fitted to these items. RL2E means something only for predictions in the labels' units."
    return Table("evaluation", f"Evaluation of {subject}", cells, [about, *notes, units, *undefined])
