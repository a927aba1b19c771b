"""`vrqa learn`: a user's ratings as one more continual session."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from vrqa.data.datasets import load_dataset
from vrqa.data.manifest import Dataset
from vrqa.data.provenance import added_to, describe_leak, known_to, recorded_direction, training_record
from vrqa.data.splits import SHARES, SPLIT_NAMES, assign_roles, split_by
from vrqa.errors import VrqaError
from vrqa.experiment.evaluation import trunk_note
from vrqa.models.specs import Scale
from vrqa.objectives.agreement import srcc
from vrqa.report.tables import dash_notes, direction, metric_cells
from vrqa.runs import summarise
from vrqa.scoring.items import assess_items
from vrqa.scoring.predictors import Predictor
from vrqa.scoring.rating import Assessment
from vrqa.scoring.scorer import Scorer
from vrqa.sheets import write_csv
from vrqa.table import Table

FOLDS, LEAST_SOURCES = 5, 5
CHANCE = 0.01  # how often unrelated ratings may seem to agree with the model
LOST_SRCC = 0.02  # what a model may lose in order while it gains in error
OVERSHOOT, LEAST_SPAN = 0.5, 0.3  # on 1–5
AGAINST = -0.3  # an SRCC that only mirrored ratings give


def _rating_scale(dataset: Dataset, given: tuple[float, float] | None, own: Scale) -> Scale:
    """The ends that the manifest or the user gives, in the dataset's direction, or else the model's own."""
    if given and dataset.scale and sorted(given) != sorted(dataset.scale):
        raise VrqaError("the manifest's columns give the scale already; leave out --scale")
    mos, given = dataset.items["mos"], dataset.scale or given
    scale = Scale.spanning(given, dataset.lower_is_better) if given else own
    mapped = scale.to_training(mos.to_numpy()) if scale.unit else np.zeros(1)
    fits = abs(mapped - 3).max() <= 2 + OVERSHOOT
    if not fits or (not given and (np.ptp(mapped) < LEAST_SPAN or dataset.lower_is_better != (own.unit < 0))):
        raise VrqaError(
            f"the ratings run from {mos.min():g} to {mos.max():g}, which does not suit a scale from {scale.worst:g} "
            f"(worst) to {scale.best:g} (best); give yours as --scale WORST BEST"
        )
    return scale


def _held_out(dataset: Dataset, origin: dict[str, Any]) -> tuple[pd.Series, pd.Series]:
    """Which items are learned, and which judge the result: those that `evaluate` tests the new model on."""
    items = dataset.items
    roles = assign_roles(items, "source", origin.get("seed", 0))
    if split_by(items, "source") != "manifest":
        is_held = (roles == "test") & ~known_to(origin, dataset)
        return roles != "test", is_held if is_held.any() else roles == "test"
    is_held = roles == ("test" if (roles == "test").any() else "val")
    if is_held.all() or not is_held.any():
        raise VrqaError("the manifest's split column must leave rows both to learn from and to hold out")
    return ~is_held, is_held


def _cross_validate(
    predictor: Predictor, assessments: list[Assessment], scores: np.ndarray, sources: pd.Series
) -> dict[str, dict[str, float]]:
    """SRCC and RMSE on 1–5 before and after learning, with each source predicted by a model that has not learned it."""
    if sources.nunique() < LEAST_SOURCES:
        raise VrqaError(f"{sources.nunique()} sources to learn from cannot show a gain; rate at least {LEAST_SOURCES}")
    # Dealt out in the order of their ratings, so that no fold's mean differs from the others' by chance.
    means = pd.Series(scores).groupby(sources.to_numpy()).mean().round(6)
    folds = sources.map(means.rank(method="first") % FOLDS).to_numpy()
    before, after = np.array([one.score for one in assessments]), np.empty(len(scores))
    for fold in range(FOLDS):
        taught, asked = ([assessments[at] for at in np.flatnonzero(mask)] for mask in (folds != fold, folds == fold))
        after[folds == fold] = predictor.rehearse(taught, scores[folds != fold], asked)
    bounded = {"before": list(map(predictor.bounded, before)), "after": list(map(predictor.bounded, after))}
    return {
        name: {
            "srcc": float(np.nan_to_num(srcc(values, scores))),
            "rmse": float(np.sqrt(np.mean((values - scores) ** 2))),
        }
        for name, values in bounded.items()
    }


def _beyond_chance(count: int) -> float:
    """The SRCC that `count` shuffled ratings pass with a probability of CHANCE."""
    quantile = stats.t.isf(CHANCE, count - 2)
    return float(quantile / np.sqrt(count - 2 + quantile**2))


def _verdict(figures: dict[str, dict[str, float]], count: int) -> str:
    """The figures in words. Raises unless the model gains: any ratings lessen the error, by teaching their mean."""
    before, after = figures["before"], figures["after"]
    words = (
        f"Cross-validated on the {count} ratings to learn from, SRCC goes from {before['srcc']:.3f} to "
        f"{after['srcc']:.3f}, and RMSE on 1–5 from {before['rmse']:.3f} to {after['rmse']:.3f}."
    )
    if after["srcc"] < _beyond_chance(count):
        raise VrqaError(f"nothing was saved: the new model follows the ratings no better than chance. {words}")
    if after["rmse"] >= before["rmse"] or after["srcc"] < before["srcc"] - LOST_SRCC:
        raise VrqaError(f"nothing was saved: the new model is no better. {words}")
    return words


def learn(
    manifest: Path,
    model: str | Path,
    out: Path,
    scale: tuple[float, float] | None = None,
    device: str = "auto",
    lower_is_better: bool | None = None,
    plugins: Collection[str] = (),
) -> Table:
    """Learn from all but the test split and write the model to `out`. Returns before and after on that split.

    Cross-validation within the learned part decides whether the model is worth writing.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise VrqaError(f"{out} exists already; choose a new folder, so that no model is overwritten")
    dataset = load_dataset(manifest, lower_is_better=lower_is_better)
    if dataset.parts:
        raise VrqaError("learn takes one manifest, which has one scale; learn the others in turn from the new model")
    scorer = Scorer(model, device=device, plugins=plugins)
    predictor, items = scorer.predictor, dataset.items
    origin = predictor.description.get("trained_on", {})
    if scale and scale[0] > scale[1]:
        if lower_is_better is False:
            raise VrqaError("--scale WORST BEST says that lower is better, and --lower_is_better that it is not")
        dataset = dataset.directed(True)
    elif not scale and lower_is_better is None:
        dataset = dataset.directed(recorded_direction(origin, dataset, predictor.scale.unit < 0))
    ratings = _rating_scale(dataset, scale, predictor.scale)
    is_taught, is_held = _held_out(dataset, origin)
    assessments = assess_items(scorer, items[is_taught])
    taught = ratings.to_training(items["mos"][is_taught].to_numpy())
    agreement = srcc([one.score for one in assessments], taught)
    if lower_is_better is None and len(taught) > 2 and agreement < min(AGAINST, -_beyond_chance(len(taught))):
        raise VrqaError(
            f"the ratings look inverted: read as {'lower' if dataset.lower_is_better else 'higher'} is better, their "
            f"SRCC with the model's own scores is {agreement:.2f}; settle it with --lower_is_better true or false"
        )
    figures = _cross_validate(predictor, assessments, taught, items["source"][is_taught])
    verdict = _verdict(figures, len(taught))
    before = assess_items(scorer, items[is_held])
    predictor.learn(assessments, taught)
    after = assess_items(scorer, items[is_held])

    held = items.loc[is_held, ["item", "source", "mos"]].assign(seed=0, subset="")
    predictions = pd.concat(
        held.assign(method=name, prediction=[ratings.from_training(predictor.bounded(one.score)) for one in part])
        for name, part in (("before", before), ("after", after))
    )
    record = added_to(origin, training_record(dataset, np.flatnonzero(is_taught)))
    # So that `evaluate` takes the same split.
    record |= {"protocol": "source", "base": None, "split": SHARES, "folds": None, "fold": 0}
    record.pop("split_follows_pretraining", None)
    summary = summarise(predictions)
    record["learned"][-1] |= {"ratings": len(taught), "cross_validated": figures}
    write_csv(out / "held-out.csv", predictions.drop(columns=["seed", "subset"]))
    predictor.save(out, record)
    about = (
        f"Labels: {dataset.labels}. {direction(dataset.lower_is_better)} Learned from {len(taught)} ratings. "
        f"Held out {SPLIT_NAMES[split_by(items, 'source')]}: {len(held)} ratings of {held['source'].nunique()} "
        f"sources; {describe_leak(record, dataset, held.index)}."
    )
    return Table(
        "learn",
        "Held-out ratings",
        metric_cells(summary).rename_axis("model"),
        [about, verdict, trunk_note(scorer), *dash_notes(summary)],
    )
