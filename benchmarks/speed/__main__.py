"""`make benchmark-speed`. Both sides of a row run in one sitting, with the same threads."""

import argparse
import os
import sys
import tempfile
import traceback
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from benchmarks.speed.timing import Row, Setup
from vrqa.sheets import write_csv

GROUPS = {
    "viewports": "media:viewport_rows",
    "decoding": "media:decoding_rows",
    "preparation": "media:preparation_rows",
    "fine-tuning": "training:fine_tuning_rows",
    "continual": "training:continual_rows",
    "replay": "replay:replay_rows",
    "sessions": "training:session_rows",
    "environment": "scanpaths:environment_rows",
    "ppo": "scanpaths:ppo_rows",
    "scan-scoring": "scanpaths:scan_scoring_rows",
    "glance": "scanpaths:glance_rows",
    "reprint": "commands:reprint_rows",
    "score-video": "commands:video_rows",
    "score-pictures": "commands:picture_rows",
    "gpu": "training:gpu_rows",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
parser.add_argument("--panoramas", type=Path, help="a folder of 4096×2048 JPEG files, for the rows of `vrqa score`")
parser.add_argument("--released", help="the `vrqa` command of release 0.2.0, for the rows that compare with it")
args = parser.parse_args()
setup = Setup(args.out / "media", args.panoramas, args.released)
setup.folder.mkdir(parents=True, exist_ok=True)

rows, has_failed = [], False
with tempfile.TemporaryDirectory() as cache:
    os.environ["VRQA_CACHE"] = cache
    for group in args.only:
        try:
            for row in resolve_name(f"benchmarks.speed.{GROUPS[group]}")(setup):
                rows.append(row)  # one by one, so that a later failure keeps it
        except Exception as error:
            traceback.print_exc()
            rows, has_failed = [*rows, Row.missing(group, None, f"it failed with {type(error).__name__}")], True
        table = pd.DataFrame(map(asdict, rows)).eval("ratio = peer_s / ours_s")
        table = table[["row", "ours_s", "peer_s", "ratio", "target", "note"]].round(
            {"ours_s": 4, "peer_s": 4, "ratio": 2}
        )
        write_csv(args.out / "speed.csv", table)
print(table.to_string(index=False, na_rep="–"))
sys.exit(has_failed)
