"""The one table that every dataset becomes."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from vrqa.data.inspection import Inspection
from vrqa.data.scales import COMMON, ENDS, is_lower_better, on_common_scale, refuse_mixed_scales, stated_scales
from vrqa.errors import VrqaError, raise_together
from vrqa.media.layout import PROJECTIONS, STEREO_GRIDS
from vrqa.sheets import is_ambiguous_number, read_sheet, to_numbers
from vrqa.storage import digest

PATH_NAMES = (
    *("file", "filename", "file_name", "file_path", "filepath", "dist_img", "dist_name"),
    *("image_path", "image_name", "img_path", "img_name", "image", "video_path", "video_name", "video"),
)
ALIASES = {  # in the order of preference
    "path": PATH_NAMES,
    "mos": ("dmos", "score"),
    "source": ("reference", "ref_name", "ref_img", "ref", "scene"),
    "split": ("official_split", "set"),
}
CHOICES = {"projection": PROJECTIONS, "stereo": tuple(STEREO_GRIDS), "split": ("train", "val", "test")}
SPELLINGS = {
    **{"erp": "equirectangular", "360": "equirectangular", "tb": "top-bottom", "sbs": "left-right"},
    **{"training": "train", "validation": "val", "valid": "val", "dev": "val", "testing": "test"},
}
NUMBERS = {
    "mos": (-1e12, 1e12),
    "yaw": (-360, 360),
    "pitch": (-90, 90),
    "duration": (1e-3, 1e6),
    "fault_yaw": (-360, 360),
    "fault_pitch": (-90, 90),
}
TEXT = ["item", "path", "source", "category", "subset", "projection"]
RESERVED = (  # a manifest's column of such a name is kept as listed_NAME
    *("file", "dataset", "index", "method", "seed", "fold", "order", "session", "after", "role", "prediction", "std"),
)
ASSUMED_HUMAN = "human (assumed; set --labels if they are computed)"


@dataclass(frozen=True)
class Dataset:
    """`items` has the columns TEXT, NUMBERS and CHOICES, `file` (the absolute path) and the manifest's other columns.

    Once loaded it also has `listed_source`, the source before content joined any, and `files` has each row's file.
    `scale` is the worst and the best rating where the manifest states them; `mapping` says how they were put on it.
    Several datasets are `parts`, each with its own units and direction, and the column `dataset` names each row's.
    """

    name: str
    items: pd.DataFrame
    labels: str
    lower_is_better: bool = False
    note: str = ""
    scale: tuple[float, float] | None = None
    mapping: str = ""
    files: Sequence[Inspection] = ()
    direction_is_overridden: bool = False
    parts: Sequence["Dataset"] = ()

    @property
    def is_flat(self) -> bool:
        return bool((self.items["projection"] == "flat").all())

    @property
    def has_pictures_only(self) -> bool:
        return not any(one.duration for one in self.files)

    def directed(self, lower_is_better: bool | None) -> "Dataset":
        """With the user's word on the direction, which outranks a column's name."""
        if lower_is_better is None or lower_is_better == self.lower_is_better:
            return self
        if self.scale:
            raise VrqaError(f"{self.name}: the direction given contradicts its columns {' and '.join(ENDS)}")
        return replace(self, lower_is_better=lower_is_better, direction_is_overridden=True)

    def record(self) -> dict[str, Any]:
        """What a run folder says of it."""
        record = {name: getattr(self, name) for name in ("name", "labels", "note", "lower_is_better")}
        parts = {"parts": [part.record() for part in self.parts]} if self.parts else {}
        return record | {"items": len(self.items)} | parts

    def fingerprint(self) -> str:
        """Changes with any label, column or byte of media, but not with the folder's place."""
        items = self.items
        contents = dict(zip(items["file"], (one.digest for one in self.files), strict=True))
        # These count only where they change anything, so that run folders from before them can be continued.
        differs = {"split": "", "stereo": [one.tagged_stereo for one in self.files]}
        optional = [items[name].tolist() for name, default in differs.items() if (items[name] != default).any()]
        optional += [part.lower_is_better for part in self.parts]
        table = items[[*TEXT, *NUMBERS]].to_numpy().tolist()
        return digest(table, list(contents.values()), self.lower_is_better, *optional)


def read_manifest(path: Path) -> Dataset:
    table = read_sheet(path, ("path", "mos"), ALIASES)
    header = table.attrs["header"]
    if {"dmos", "score"} <= set(header) and "mos" not in header:
        raise VrqaError(f"{path}: both dmos and score could hold the ratings; rename one")
    if "set" in table.attrs["aliases"] and not _choice(table["split"]).isin(CHOICES["split"]).any():
        table = table.drop(columns="split")  # a set of another kind
    name = path.resolve().parent.name if path.stem.lower() == "manifest" else path.stem
    origins = sorted(set(table["labels"]) - {""}) if "labels" in table else []
    root = _media_folder(path, table["path"])
    dataset = make_dataset(name, table, root, "; ".join(origins) or ASSUMED_HUMAN, path)
    return dataset if dataset.scale else replace(dataset, lower_is_better=is_lower_better(header, dataset.items))


def _media_folder(manifest: Path, paths: pd.Series) -> Path:
    """The manifest's folder or, since releases list bare names, the one folder in it that holds the files."""
    root, some = manifest.parent, paths[:10].str.replace("\\", "/")
    if any(_locate(root, path) for path in some):
        return root
    holders = [folder for folder in sorted(root.glob("*/")) if any(_locate(folder, path) for path in some)]
    if len(holders) > 1:
        names = " and ".join(folder.name for folder in holders)
        raise VrqaError(f"{manifest}: its files are in both {names}; move it into the folder that you mean")
    return holders[0] if holders else root


def _choice(cells: pd.Series) -> pd.Series:
    return cells.str.lower().str.replace(r"[\s_]+", "-", regex=True).replace(SPELLINGS)


def make_dataset(name: str, table: pd.DataFrame, root: Path, labels: str, origin: object) -> Dataset:
    """Check a table with the manifest's columns, whose index holds the row numbers to report. No file is opened."""
    if not {"path", "mos"} <= set(table.columns):
        raise VrqaError(f"{origin}: the table needs the columns path and mos")
    rows = table.index.tolist()
    known = list(dict.fromkeys([*TEXT, *NUMBERS, *CHOICES, *ENDS]))
    others = [column for column in table if column not in (*known, "labels", "listed_source")]
    text = table.reset_index(drop=True).reindex(columns=[*known, *others]).astype(object)
    text = text.where(text.notna(), "").astype(str)
    items = text[TEXT].copy()
    problems: list[tuple[int, str]] = []

    def report(is_bad: pd.Series, column: str, cause: str) -> None:
        problems.extend((rows[at], f"{column} {text[column][at]!r} {cause}") for at in text.index[is_bad])

    for column, (low, high) in (NUMBERS | dict.fromkeys(ENDS, NUMBERS["mos"])).items():
        items[column], is_ambiguous = to_numbers(text[column]), is_ambiguous_number(text[column])
        is_needed = (text[column] != "") | (column == "mos")
        report(is_ambiguous, column, "could have decimals or thousands; write thousands without a separator")
        report(items[column].isna() & is_needed & ~is_ambiguous, column, "is not a number")
        report((items[column] < low) | (items[column] > high), column, f"is outside {low:g} to {high:g}")
    items[["yaw", "pitch"]] = items[["yaw", "pitch"]].fillna(0.0)
    for column, choices in CHOICES.items():
        items[column] = _choice(text[column])
        allowed = choices if column == "split" and (items[column] != "").any() else ("", *choices)
        report(~items[column].isin(allowed), column, f"is none of {', '.join(choices)}")
    items["path"] = text["path"].str.replace("\\", "/")
    items["file"] = items["path"].map({path: _locate(root, path) for path in items["path"].unique()})
    report(items["file"] == "", "path", f"is not a file (relative paths start at {root})")
    report((text["item"] != "") & text["item"].duplicated(), "item", "is repeated")
    raise_together(f"{origin} has problems", [f"row {row}: {cause}" for row, cause in dict.fromkeys(sorted(problems))])
    if items["mos"].nunique() == 1 and len(items) > 1:
        raise VrqaError(f"{origin}: every score is {items['mos'][0]:g}, so there is nothing to learn or to rank")

    for column in ("category", "subset", "source"):
        items[column] = _one_spelling(items[column])
    by_file = items.groupby("file", sort=False)
    stated = items["source"].where(items["source"] != "").groupby(items["file"]).transform("first")
    items["source"] = items["source"].where(items["source"] != "", stated.fillna(by_file["path"].transform("first")))
    items["item"] = items["item"].where(items["item"] != "", _item_names(items))

    further = {f"listed_{column}" if column in RESERVED else str(column): text[column] for column in others}
    items, ends = items.drop(columns=ENDS).join(pd.DataFrame(further, items.index)), items[ENDS]
    if ends.isna().all(axis=None):
        refuse_mixed_scales(items, origin)
        return Dataset(name, items, labels)
    ends = stated_scales(items, ends, rows, origin)
    if len(ends.drop_duplicates()) == 1:
        worst, best = ends.iloc[0].tolist()
        return Dataset(name, items, labels, worst > best, scale=(worst, best))
    mos, mapping = on_common_scale(items["mos"], ends)
    return Dataset(name, items.assign(mos=mos), labels, scale=COMMON, mapping=mapping)


def at_home(path: str) -> Path:
    """With ~ or ~user expanded, unless the tilde is only how a name starts."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        return Path(path)


def _locate(root: Path, path: str) -> str:
    # macOS stores accents decomposed, and spreadsheets type them composed.
    for spelling in dict.fromkeys((path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))):
        with suppress(OSError, ValueError):  # a name that no file can have
            if (file := root / spelling).is_file() or (file := root / at_home(spelling)).is_file():
                return str(file.resolve())
    return ""


def _one_spelling(names: pd.Series) -> pd.Series:
    """Names that differ only in case, in spacing or as 01, 1 and 1.0 do take their commonest spelling."""
    tidy = names.str.normalize("NFC").str.replace(r"\s+", " ", regex=True).str.strip()
    keys = tidy.str.normalize("NFKC").str.casefold().str.replace("[\0\u200b\ufeff]", "", regex=True)
    keys = keys.str.replace(r"^'?0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)
    commonest = dict(reversed(pd.DataFrame({"key": keys, "name": tidy}).value_counts().index))
    return keys.map(commonest)


def _item_names(items: pd.DataFrame) -> pd.Series:
    names = items["path"] + (":" + items["subset"]).where(items["subset"] != "", "")
    repeat = names.groupby(names).cumcount()
    return names + ("#" + (repeat + 1).astype(str)).where(repeat > 0, "")


def match_name(name: str, known: Sequence[str]) -> str | None:
    return next((candidate for candidate in known if candidate.casefold() == name.casefold()), None)
