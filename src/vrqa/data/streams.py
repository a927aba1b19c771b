"""The sessions of one repeat: the joint split, or a stream of categories or of datasets."""

import math
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from vrqa.data.manifest import Dataset, match_name
from vrqa.data.splits import Session, assign_roles, groups_of, in_random_order, split_by
from vrqa.errors import VrqaError, raise_together
from vrqa.settings.schema import Repeat, Settings, StreamSpec

ROLES = ("train", "val", "test")


def implied_settings(dataset: Dataset) -> dict[str, Any]:
    """Defaults that follow from the data: flat pictures have no front and no latitudes; a dataset is learned whole."""
    flat = {"encoder": {"front": False, "pseudocylindrical": False}} if dataset.is_flat else {}
    return flat | ({"stream.max_train": None} if dataset.parts else {})


def labelled(items: pd.DataFrame) -> pd.DataFrame:
    """The columns that a prediction is stored with."""
    return items[["item", "source", "subset", "mos", *(["dataset"] if "dataset" in items else [])]]


def _roles(items: pd.DataFrame, settings: Settings, repeat: Repeat) -> pd.Series:
    roles = assign_roles(items, settings.protocol, repeat.seed, settings.split, settings.folds, repeat.fold)
    needed = ("train", "test", "val") if settings.split[1] else ("train", "test")
    if missing := [role for role in needed if not (roles == role).any()]:
        if split_by(items, settings.protocol) == "manifest":
            raise VrqaError(f"the manifest's split column leaves no {missing[0]} rows; add some, or remove the column")
        raise VrqaError(f"too few sources to give any the role {missing[0]}")
    return roles


def _session(name: str, roles: pd.Series) -> Session:
    return Session(name, *(roles.index[roles == role].to_numpy(copy=True) for role in ROLES))


def joint_session(items: pd.DataFrame, settings: Settings, repeat: Repeat) -> Session:
    return _session("joint", _roles(items, settings, repeat))


def continual_sessions(items: pd.DataFrame, settings: Settings, repeat: Repeat) -> list[Session]:
    """The base session, then one a category. A stream of datasets has an empty base."""
    base, orders = session_orders(items, settings.stream)
    if not 0 <= repeat.order < len(orders):
        raise VrqaError(f"there is no order {repeat.order} among the {len(orders)} of stream.orders")
    roles, groups = _roles(items, settings, repeat), groups_of(items, settings.protocol)
    is_stated = split_by(items, settings.protocol) == "manifest"
    # Nothing is tested on the base category, so the share that joint training holds out trains here.
    only_in_base = (items["category"] == base).groupby(groups).transform("all")
    if not is_stated:
        roles = roles.mask(only_in_base & (roles == "test"), "train")
    sessions = [_session(base, roles[(items["category"] == base) & (roles != "test")])]
    lacking = [base] if base and not len(sessions[0].train) else []
    for name in orders[repeat.order]:
        whole = _session(name, roles[items["category"] == name])
        training = _capped(items.loc[whole.train], settings.stream.max_train, repeat.seed)
        sessions.append(Session(name, training, whole.val, whole.test))
        lacking += [] if len(training) and len(whole.test) and (len(whole.val) or not settings.split[1]) else [name]
    raise_together(
        "categories without training, validation or test rows in the split column; omit them from --stream.order"
        if is_stated
        else "categories too small to split three ways; merge them, or omit them from --stream.order",
        [f"{name}: {groups[items['category'] == name].nunique()} {groups.name}s" for name in lacking],
    )
    return sessions


def session_orders(items: pd.DataFrame, stream: StreamSpec) -> tuple[str, list[list[str]]]:
    """The base category, which is empty for several datasets, and each order of the other sessions."""
    if (blank := items["category"] == "").any():
        raise VrqaError(f"continual learning needs a category for each item; {blank.sum()} of {len(items)} have none")
    are_datasets = "dataset" in items
    known = list(items["dataset"].unique()) if are_datasets else sorted(items["category"].unique(), key=str.casefold)
    if are_datasets and stream.base != StreamSpec().base:
        raise VrqaError("a stream of datasets has no stream.base, since each of them is a session and is tested")
    if stream.order and isinstance(stream.orders, list):
        raise VrqaError("stream.orders lists the orders, so stream.order cannot apply; give one of them")

    def matched(names: list[str]) -> list[str]:
        if missing := [name for name in names if match_name(name, known) is None]:
            raise VrqaError(
                f"no category {', '.join(missing)} (--stream.base, --stream.order); there are {', '.join(known)}"
            )
        return [str(match_name(name, known)) for name in names]

    base = "" if are_datasets else matched([stream.base])[0]
    if isinstance(stream.orders, list):
        orders = [matched(order) for order in stream.orders]
    else:
        orders = [matched(stream.order) or [name for name in known if name != base]]
    if not orders or any(not order or len({base, *order}) <= len(order) for order in orders):
        raise VrqaError("the stream needs at least one session besides the base, and no category twice")
    if len({frozenset(order) for order in orders}) > 1 or len(set(map(tuple, orders))) < len(orders):
        raise VrqaError("each of stream.orders must hold the same sessions, in another order")
    return base, orders if isinstance(stream.orders, list) else _drawn_orders(orders[0], stream.orders)


def _drawn_orders(first: list[str], wanted: int) -> list[list[str]]:
    """The given order, its reverse, and then others at random, which are the same for every seed."""
    if wanted > (possible := math.factorial(len(first))):
        raise VrqaError(f"{len(first)} sessions have only {possible} orders, and stream.orders asks for {wanted}")
    orders, draws = dict.fromkeys([tuple(first), tuple(reversed(first))]), count()
    while len(orders) < wanted:
        orders[tuple(in_random_order(first, "order", next(draws)))] = None
    return [list(order) for order in orders][:wanted]


def _capped(training: pd.DataFrame, limit: int | None, seed: int) -> np.ndarray:
    """At most `limit` items, drawn evenly from the subsets."""
    shuffled = training.reset_index().set_index("item").loc[in_random_order(list(training["item"]), "cap", seed)]
    turn = shuffled.groupby("subset").cumcount().to_numpy()
    return shuffled["index"].to_numpy()[np.argsort(turn, kind="stable")[:limit]]


def split_table(items: pd.DataFrame, sessions: list[Session], repeat: Repeat) -> pd.DataFrame:
    """One row for each item that a repeat uses."""
    rows = pd.concat(
        items.loc[np.sort(getattr(session, role)), ["item", "source"]].assign(role=role, session=session.name)
        for session in sessions
        for role in ROLES
    )
    return rows.assign(**repeat._asdict())[["seed", "item", "source", "role", "session", "fold", "order"]]
