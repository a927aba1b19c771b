"""The `vrqa` command. It parses and delegates; each command imports what it needs, so that help is instant."""

import argparse
import atexit
import gc
import io
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vrqa import __version__
from vrqa.errors import Stopped, VrqaError

FAILED, BELOW_THRESHOLD = 1, 3  # argparse exits with 2
SIGNALLED = 128  # plus the signal's number, as in a shell
COLUMNS_HELP = """srcc, plcc, rl2e (the default three), krcc, rmse, plcc_fitted; for continual runs also
average_srcc, forgetting, backward_transfer, forward_transfer"""
SETTINGS_HELP = """settings, as --name=value (docs/settings.md lists all):
  --data=PATH         a manifest, a folder with one, or a released dataset (default: embedded scenes)
  --out=DIR           the run folder (default: under results/)
  --profile=paper     fine-tune everything with the paper's settings; `small` suits two cores
  --protocol=paper    split by item, not by source
  --methods=a,b       rows to run, by name or class path
  --seeds=3           how many seeds, or a list such as 3,4
  --folds=5           test each item once a seed
  --by=COLUMN         break the tables down by a manifest column
  --predictions=CSV   add another tool's predictions as rows
  --tune              choose each row's settings on validation items
  --wandb=offline     or online
  --training.epochs=5 and any other dotted setting"""


def _flags(args: argparse.Namespace) -> dict[str, Any]:
    from vrqa.spec import parse_flags

    return parse_flags(args.settings)


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that were typed; the others keep the called function's defaults."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _show(run: Any) -> None:
    from vrqa.report.tables import headline
    from vrqa.table import print_tables

    print_tables([headline(run)])
    print(f"\nResults are in {run.folder}\nIts tables.md has all tables; `vrqa table` makes one for a paper.")


@contextmanager
def _importing() -> Iterator[None]:
    """Modules are no garbage, and looking for it among them slows their import."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _benchmark(args: argparse.Namespace) -> None:
    with _importing():
        from vrqa.experiment.benchmark import read_study, run_ablations, run_benchmark

    if args.name != "ablations":
        return _show(run_benchmark(args.name, _flags(args), read_study(args.config) if args.config else None))
    for run in run_ablations(args.config.split(",") if args.config else None, _flags(args)):
        _show(run)


def _sweep(args: argparse.Namespace) -> None:
    from vrqa.experiment.sweeps import run_local_sweep, start_hosted_sweep
    from vrqa.table import print_tables

    if _flags(args).get("wandb") == "online":
        return start_hosted_sweep(args.sweep, args.settings)
    run, ranking = run_local_sweep(args.sweep, _flags(args))
    _show(run)
    print_tables([ranking])


def _synth(args: argparse.Namespace) -> None:
    from vrqa.synth.generate import generate
    from vrqa.synth.settings import synth_settings

    print(generate(args.panoramas, args.out, synth_settings(args.kind, _flags(args))))


def _score(args: argparse.Namespace) -> int:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # spinning threads crawl beside other busy processes
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from vrqa.scoring.batch import score_paths

    options = {name: getattr(args, name) for name in ("model", "fast", "device", "projection", "stereo", "resume")}
    outcome = score_paths(args.paths, args.format, args.report, args.fail_under, **options, **_given(args, "plugins"))
    return FAILED if outcome.failed else BELOW_THRESHOLD if outcome.below else 0


def _learn(args: argparse.Namespace) -> None:
    from vrqa.experiment.learning import learn
    from vrqa.table import print_tables

    options = _given(args, "scale", "device", "lower_is_better", "plugins")
    print_tables([learn(args.manifest, args.model, args.out, **options)])
    print(f"\nThe new model is in {args.out}")


def _compare(args: argparse.Namespace) -> None:
    from vrqa.report.comparison import compare
    from vrqa.runs import Run

    runs = [Run(folder, () if index else args.predictions) for index, folder in enumerate(args.runs)]
    _emit(compare(runs, args.reference, args.resamples, args.methods), args.out)


def _table(args: argparse.Namespace) -> None:
    from vrqa.report.paper import paper_table
    from vrqa.runs import Run, find_runs
    from vrqa.storage import refuse_foreign, write_text
    from vrqa.table import STARTS

    kind = args.format or {".tex": "latex", ".csv": "csv"}.get(args.out and args.out.suffix, "markdown")
    runs = [Run(run.folder, args.predictions) for folder in args.runs for run in find_runs(folder)]
    options = _given(args, "methods", "columns", "digits", "by", "aggregate", "spread", "caption", "label")
    text = getattr(paper_table(runs, **options), kind)()
    if not args.out:
        return print(text, end="")
    refuse_foreign(args.out, STARTS[kind])
    write_text(args.out, text)


def _evaluate(args: argparse.Namespace) -> None:
    from vrqa.experiment.evaluation import evaluate

    options = _given(args, "split", "seed", "protocol", "labels", "device", "lower_is_better", "predictions", "plugins")
    _emit(evaluate(args.subject, args.data, **options, **_given(args, "folds", "fold")), args.out)


def _emit(table: Any, out: Path | None) -> None:
    from vrqa.table import export_table, print_tables

    print_tables([table])
    if out:
        export_table(out, table)


def _report(args: argparse.Namespace) -> None:
    from vrqa.report.page import write_report

    print(write_report(args.runs, args.out, **_given(args, "plugins", "methods", "width", "predictions")))


def _dashboard(args: argparse.Namespace) -> None:
    from vrqa.experiment.dashboard import workspace

    print(workspace(args.entity, args.project).save().url)


def _cache(args: argparse.Namespace) -> None:
    from vrqa.data.housekeeping import cache_sizes, clear_cache
    from vrqa.storage import cache_root

    if args.action == "clear":
        clear_cache()
    print(cache_root(), *(f"{part:14}{size / 1e6:12,.1f} MB" for part, size in cache_sizes().items()), sep="\n")


def number(text: str) -> float:
    if not math.isfinite(value := float(text.replace(",", "."))):
        raise ValueError(text)
    return value


def count(text: str) -> int:
    if (value := int(text)) < 1:
        raise ValueError(text)
    return value


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def boolean(text: str) -> bool:
    return bool(["false", "true"].index(text.lower()))


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vrqa", description="Blind quality assessment of 360° video and images.")
    parser.add_argument("--version", action="version", version=f"vrqa {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., Any], summary: str, epilog: str = "", settings: bool = False) -> Any:
        style = argparse.RawDescriptionHelpFormatter
        sub = commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, formatter_class=style, allow_abbrev=False
        )
        sub.set_defaults(run=run, takes_settings=settings)
        return sub.add_argument

    device = {"default": "auto", "choices": ["auto", "cpu", "cuda"]}
    model = {"default": "default", "help": "default, accurate, or a checkpoint's folder"}
    plugin = {"action": "append", "dest": "plugins", "metavar": "PATH", "help": "allow a model to import this path"}
    others = {"type": names, "action": "extend", "default": [], "metavar": "CSV", "help": "other tools' rows"}
    direction = {"nargs": "?", "const": True, "type": boolean, "metavar": "true|false", "help": "of the labels"}

    statuses = "exit status: 0 all scored; 1 a file could not be scored; 2 bad arguments; 3 a score fails --fail-under"
    add = command("score", _score, "rate videos, pictures and folders from 1 (bad) to 5", statuses)
    add("paths", nargs="+", type=Path, metavar="PATH")
    add("--format", default="table", type=str.lower, choices=["table", "json", "jsonl", "csv"])
    add("--resume", type=Path, metavar="FILE.jsonl", help="keep finished rows here, and do not score those again")
    add("--fail-under", type=number, metavar="X", help="exit with 3 if any score is worse than X")
    add("--report", type=Path, metavar="FILE.html", help="write a page that shows where quality is bad")
    add("--model", **model)
    add("--plugin", **plugin)
    add("--fast", action="store_true", help="take half the views, and check only a few frames of a video")
    add("--projection", type=str.lower, choices=["equirectangular", "flat", "180", "cubemap", "eac"])
    add("--stereo", type=str.lower, choices=["mono", "top-bottom", "left-right"])
    add("--device", **device)

    add = command("learn", _learn, "add your ratings to a model, without its earlier data")
    add("manifest", type=Path)
    add("--model", **model)
    add("--out", type=Path, required=True, help="a new folder for the model")
    add("--plugin", **plugin)
    add("--lower_is_better", "--lower-is-better", **direction)
    add("--scale", nargs=2, type=number, metavar=("WORST", "BEST"), help="the ends of your rating scale")
    add("--device", **device)

    add = command("benchmark", _benchmark, "train methods and print their tables", SETTINGS_HELP, settings=True)
    add("name", choices=["cl", "jt", "scan", "ablations"])
    add("--config", metavar="STUDY", help="a study's name or YAML file; for ablations, several with commas")

    add = command("sweep", _sweep, "run a sweep file here, or on W&B with --wandb=online", SETTINGS_HELP, settings=True)
    add("sweep", help="lambda, memory, key-frames, rewards, or a YAML file")

    add = command(
        "synth",
        _synth,
        "build a labelled dataset from folders of panoramas",
        "Settings such as --width=512 override conf/synth/.",
        True,
    )
    add("panoramas", type=Path)
    add("out", type=Path)
    add("--kind", default="video", help="video, whole or local (both stills), or a YAML file")

    add = command("compare", _compare, "intervals for the differences between the methods of runs")
    add("runs", nargs="+", type=Path, metavar="RUN")
    add("--reference", metavar="METHOD", help="default: the best SRCC")
    add("--predictions", **others)
    add(
        "--methods",
        type=names,
        metavar="A,B",
        help="only these rows, which narrows the intervals; choose them beforehand",
    )
    add("--resamples", type=count, default=1000)
    add("--out", type=Path, metavar="DIR", help="also write Markdown and LaTeX here")

    add = command("table", _table, "print a table for a paper, with a group of columns for each run")
    add("runs", nargs="+", type=Path, metavar="RUN")
    add("--format", type=str.lower, choices=["latex", "markdown", "csv"], help="default: by --out, else markdown")
    add("--methods", "--rows", type=names, metavar="A,B", help="the rows, in this order")
    add("--columns", type=names, metavar="A,B", help=COLUMNS_HELP)
    add("--digits", type=int, choices=range(9), metavar="N")
    add("--by", type=names, metavar="A,B", help="columns for each value of a manifest column, or for each `order`")
    add("--aggregate", choices=["mean", "median"], help="over repeats; default: the run's own")
    add("--spread", action=argparse.BooleanOptionalAction, help="show the standard deviation (the default)")
    add("--predictions", **others)
    add("--caption")
    add("--label")
    add("--out", type=Path, metavar="FILE")

    add = command("evaluate", _evaluate, "score a checkpoint, or another tool's predictions, on a dataset's split")
    add("subject", help="a model's name or folder, or a table with `prediction` and `item` or `path`")
    add("--data", required=True)
    add("--split", default="test", choices=["train", "val", "test", "all"])
    add("--seed", type=int, help="default: the checkpoint's own, else 0")
    add("--folds", type=count, metavar="N", help="default: the checkpoint's own, else none")
    add("--fold", type=int, metavar="K", help="from 0; default: the checkpoint's own, else 0")
    add("--protocol", choices=["source", "paper"], help="default: the checkpoint's own, else source")
    add("--labels", help="where the labels come from")
    add("--lower_is_better", "--lower-is-better", **direction)
    add("--predictions", choices=["higher-is-better", "lower-is-better"], help="of a table; default: as the labels")
    add("--plugin", **plugin)
    add("--out", type=Path, metavar="DIR", help="also write Markdown and LaTeX here")
    add("--device", **device)

    add = command("report", _report, "draw the figures of runs into one HTML page and PDF files")
    add("runs", nargs="*", type=Path, default=[Path("results")], metavar="RUN")
    add("--out", type=Path, default=Path("results/report"))
    add("--methods", type=names, metavar="A,B", help="the methods in the figures")
    add("--width", choices=["one-column", "two-column"], help="of the figures (default: two-column)")
    add("--predictions", **others)
    add("--plugin", **plugin)

    add = command("dashboard", _dashboard, "create vrqa's workspace in a W&B project")
    add("entity")
    add("--project", default="vrqa")

    add = command("cache", _cache, "show or clear cached frames and features")
    add("action", nargs="?", default="show", choices=["show", "clear"])
    return parser


@contextmanager
def _stopping_on_signals(received: list[int]) -> Iterator[None]:
    def stop(number: int, _frame: object) -> None:
        received.append(number)
        raise Stopped

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, stop) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _print_any_text() -> None:
    """Files and pipes get UTF-8 whatever the locale, and a file name's stray bytes become escapes."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def _run(args: argparse.Namespace) -> int:
    received: list[int] = []
    try:
        with _stopping_on_signals(received):
            status = args.run(args) or 0
    except BaseException as error:
        if received:  # a library may have made another error of `Stopped`
            pass
        elif isinstance(error, KeyboardInterrupt):
            received.append(signal.SIGINT)
        elif isinstance(error, VrqaError | OSError):
            print(f"vrqa: {error}", file=sys.stderr)
            return FAILED
        else:
            raise
    if received:
        print(f"vrqa: stopped by {signal.Signals(received[0]).name}", file=sys.stderr)
    return SIGNALLED + received[0] if received else status


def main(argv: Sequence[str] | None = None) -> int:
    _print_any_text()
    parser = build_parser()
    args, settings = parser.parse_known_args(argv)
    if settings and not args.takes_settings:
        parser.error(f"unrecognized arguments: {' '.join(settings)}")
    args.settings = settings
    status = _run(args)
    if status > SIGNALLED and argv is None:
        # Python's own exit takes seconds to unload torch, and waits for threads that may be deep in a long video.
        atexit._run_exitfuncs()
        with suppress(OSError):  # Ctrl-C also ends the other end of a pipe
            sys.stdout.flush()
        os._exit(status)
    if argv is None:
        gc.freeze()  # or Python searches all that was imported for garbage as it exits
    return status
