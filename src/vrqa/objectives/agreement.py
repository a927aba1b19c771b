"""Metrics over a whole split, in double precision. An undefined one is NaN, and `undefined` says why."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

MIN_ITEMS = 3
LOGISTIC_PARAMETERS = 4


def undefined(prediction: ArrayLike, mos: ArrayLike) -> str:
    """Why the two have no correlation; empty if they have one."""
    if np.size(mos) < MIN_ITEMS:
        return f"fewer than {MIN_ITEMS} items"
    for name, values in (("labels", np.asarray(mos, float)), ("predictions", np.asarray(prediction, float))):
        if not np.isfinite(values).all():
            return f"{name} are not finite"
        if np.ptp(values) == 0:
            return f"constant {name}"
    return ""


def plcc(prediction: ArrayLike, mos: ArrayLike) -> float:
    if undefined(prediction, mos):
        return np.nan
    return float(np.corrcoef(np.asarray(prediction, float), np.asarray(mos, float))[0, 1])


def ranks(values: ArrayLike) -> np.ndarray:
    """Tied values share their mean rank. Importing SciPy's would take as long as printing a finished run does."""
    given = np.asarray(values, float)
    ordered = np.sort(given)
    shared = (np.searchsorted(ordered, given, "left") + np.searchsorted(ordered, given, "right") + 1) / 2
    return np.where(np.isnan(given), np.nan, shared)


def srcc(prediction: ArrayLike, mos: ArrayLike) -> float:
    return plcc(ranks(prediction), ranks(mos))


def krcc(prediction: ArrayLike, mos: ArrayLike) -> float:
    from scipy.stats import kendalltau

    return np.nan if undefined(prediction, mos) else float(kendalltau(prediction, mos).statistic)


def rl2e(prediction: ArrayLike, mos: ArrayLike) -> float:
    """ASAL's Eq. 15: mean squared error over the squared range of these items' labels."""
    labels = np.asarray(mos, float)
    if not labels.size or np.ptp(labels) == 0:
        return np.nan
    return float(np.mean(((np.asarray(prediction, float) - labels) / np.ptp(labels)) ** 2))


def rmse(prediction: ArrayLike, mos: ArrayLike) -> float:
    """In the labels' units, with no fit."""
    errors = np.asarray(prediction, float) - np.asarray(mos, float)
    return float(np.sqrt(np.mean(errors**2))) if errors.size else np.nan


def fit_logistic(prediction: ArrayLike, mos: ArrayLike) -> Callable[[ArrayLike], np.ndarray] | None:
    """VQEG's four-parameter logistic from predictions to labels, by least squares; None for too few items."""
    from scipy.optimize import leastsq
    from scipy.special import expit

    if undefined(prediction, mos) or np.size(mos) <= LOGISTIC_PARAMETERS:
        return None
    given, labels = np.asarray(prediction, float), np.asarray(mos, float)
    x, y = ((values - values.mean()) / values.std() for values in (given, labels))

    def curve(p: np.ndarray, at: np.ndarray) -> np.ndarray:
        return p[0] + p[1] * expit(p[2] * (at - p[3]))

    def derivatives(p: np.ndarray) -> np.ndarray:
        rise = expit(p[2] * (x - p[3]))
        steepness = p[1] * rise * (1 - rise)
        return np.array([np.ones_like(x), rise, steepness * (x - p[3]), -steepness * p[2]])

    slope = np.copysign(1, x @ y)
    starts = ([y.min(), np.ptp(y), slope, 0], [-20, 40, 0.1 * slope, 0])  # an S, and almost a line
    # The best curve is often the limit of ever flatter ones, where more steps move nothing but the parameters.
    options = {"Dfun": derivatives, "col_deriv": True, "ftol": 1e-7, "maxfev": 100, "full_output": True}
    fits = [leastsq(lambda p: curve(p, x) - y, start, **options)[0] for start in starts]
    best = min(fits, key=lambda p: np.square(curve(p, x) - y).sum())
    return lambda at: labels.mean() + labels.std() * curve(best, (np.asarray(at, float) - given.mean()) / given.std())


def logistic_plcc(prediction: ArrayLike, mos: ArrayLike) -> float:
    """PLCC after the logistic is fitted to these same items."""
    curve = fit_logistic(prediction, mos)
    return plcc(curve(prediction), mos) if curve else np.nan


METRICS = {"srcc": srcc, "plcc": plcc, "rl2e": rl2e}


def agreement(prediction: ArrayLike, mos: ArrayLike) -> dict[str, float]:
    return {name: metric(prediction, mos) for name, metric in METRICS.items()}
