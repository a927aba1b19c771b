"""Running a benchmark or a study from start to tables."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from vrqa.data.datasets import load_dataset
from vrqa.errors import VrqaError
from vrqa.experiment.folder import claim, collect, encoder_weights, stored_record, with_precision
from vrqa.experiment.plan import Plan, make_plan
from vrqa.experiment.tracking import log_tables, needs_logging, under_agent
from vrqa.experiment.workers import workers_warming_up
from vrqa.progress import cores, progress
from vrqa.report.results import check_request, write_results
from vrqa.runs import Run, is_finished, job_folder
from vrqa.settings.layers import Method
from vrqa.settings.schema import Repeat, Study
from vrqa.spec import CONF, find_conf, read_yaml


def read_study(name: str | Path) -> Study:
    return Study.checked(read_yaml(find_conf("ablations", str(name))))


def run_benchmark(benchmark: str, flags: Mapping[str, Any] | None = None, study: Study | None = None) -> Run:
    """Run what is not finished of `cl`, `jt` or `scan`. `flags` holds settings by their dotted names."""
    plan = _with_own_folder(make_plan(benchmark, flags or {}, study, with_base=not under_agent()))
    record = stored_record(plan.out)
    plan = with_precision(plan, record["settings"]["precision"] if record else _precision_here(plan))
    check_request(plan.dataset.items, plan.launch)
    repeats = plan.repeats(plan.launch.seeds)
    cells = [
        (method, repeat, job_folder(plan.out, method.name, repeat)) for method in plan.methods for repeat in repeats
    ]
    if plan.launch.wandb != "off" and under_agent() and len(cells) > 1:
        raise VrqaError(
            "a sweep's agent runs one job at a time; give one method and --seeds=1, without folds or orders"
        )
    pending = [(method, repeat) for method, repeat, job in cells if not is_finished(job) or needs_logging(plan, job)]
    for repeat in dict.fromkeys(repeat for _, repeat in pending):
        plan.check_split(repeat)
    if not pending or record:
        claim(plan, encoder_weights(method for method, _ in pending))
    if pending:
        is_parallel = plan.launch.slurm is None and min(len(pending), plan.launch.workers or cores()) > 1
        with workers_warming_up() if is_parallel and plan.settings.encoder.frozen else nullcontext():
            _train(plan, pending)
    run = write_results(collect(plan), plan.launch)
    if pending and plan.launch.wandb != "off":
        log_tables(plan, run)
    return run


def _with_own_folder(plan: Plan) -> Plan:
    """A sweep's agent gives every point the same OUT, so each takes a folder below it, named after its settings."""
    if not under_agent() or plan.launch.out is None:
        return plan
    name = replace(plan, launch=plan.launch.model_copy(update={"out": None})).out.name
    return replace(plan, launch=plan.launch.model_copy(update={"out": plan.out / name}))


def _precision_here(plan: Plan) -> str:
    from vrqa.models.hardware import pick_device, resolve_precision

    return resolve_precision(plan.settings.precision, pick_device(plan.launch.device))


def _train(plan: Plan, pending: list[tuple[Method, Repeat]]) -> None:
    # Imported here, so that a finished run prints again without loading torch.
    from vrqa.experiment.executors import run_jobs
    from vrqa.experiment.inputs import fill_cache
    from vrqa.experiment.job import Job
    from vrqa.training.learners import learner_class
    from vrqa.training.loop import check_components

    for method in plan.methods:
        for trial in method.trials:
            try:
                learner_class(trial).Options.build(trial.options)
                check_components(trial, plan.launch)
            except VrqaError as error:
                raise VrqaError(f"{method.name}: {error}") from error
    inputs = fill_cache(plan, {method.name: method for method, _ in pending}.values())
    jobs = [Job(plan, method, repeat, inputs) for method, repeat in pending]
    # Only now, so that bad input leaves no folder that would refuse the corrected call.
    claim(plan, encoder_weights(job.method for job in jobs))
    with closing(run_jobs(jobs, plan.launch)) as ends:
        list(progress(ends, "Training", len(jobs)))


def run_ablations(names: Sequence[str] | None, flags: Mapping[str, Any]) -> Iterator[Run]:
    """Run studies, each into a folder of its own. Without names: all that suit the data."""
    studies = {Path(name).stem: read_study(name) for name in names or sorted(map(str, CONF.glob("ablations/*.yaml")))}
    if not names and "data" in flags:
        dataset = load_dataset(flags["data"])
        suited = {
            "jt": True,
            "cl": (dataset.items["category"] != "").all(),
            "scan": dataset.has_pictures_only and (dataset.items["projection"] != "flat").all(),
        }
        studies = {name: study for name, study in studies.items() if suited[str(study.benchmark)]}
    for name, study in studies.items():
        if study.benchmark is None:
            raise VrqaError(f"the study {name} must name its `benchmark`: cl, jt or scan")
        out = {"out": Path(flags["out"]) / name} if flags.get("out") else {}
        yield run_benchmark(study.benchmark, {**flags, **out}, study)
