"""`make benchmark-speed`. Both sides of a row run in this process, with the same threads."""

import argparse
import os
import tempfile
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from vrqa.sheets import write_csv

GROUPS = {
    "viewports": "media:viewport_rows",
    "decoding": "media:decoding_rows",
    "preparation": "media:preparation_rows",
    "paper-step": "training:paper_step_rows",
    "continual": "training:continual_rows",
    "environment": "scanpaths:environment_rows",
    "ppo": "scanpaths:ppo_rows",
    "scan-scoring": "scanpaths:scan_scoring_rows",
    "scoring": "media:scoring_rows",
    "gpu": "training:gpu_rows",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
args = parser.parse_args()
(args.out / "media").mkdir(parents=True, exist_ok=True)

rows = []
with tempfile.TemporaryDirectory() as cache:
    os.environ["VRQA_CACHE"] = cache
    for group in args.only:
        for row in resolve_name(f"benchmarks.speed.{GROUPS[group]}")(args.out / "media"):
            rows.append(asdict(row) | {"ratio": row.peer_s / row.ours_s})
            table = pd.DataFrame(rows)[["row", "ours_s", "peer_s", "ratio", "target", "note"]]
            write_csv(args.out / "speed.csv", table := table.round({"ours_s": 4, "peer_s": 4, "ratio": 2}))
print(table.to_string(index=False, na_rep="–"))
