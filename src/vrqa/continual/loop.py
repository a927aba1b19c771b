"""The loop over sessions. Joint training is a stream of one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from vrqa.data.splits import Session
from vrqa.joint.fitting import EpochListener, fit_phase, reseed
from vrqa.joint.learner import Learner
from vrqa.joint.state import Record, RunState


@contextmanager
def _timed(record: Record) -> Iterator[None]:
    started = time.perf_counter()
    yield
    record.seconds += time.perf_counter() - started


def run_sessions(
    learner: Learner, state: RunState, seed: int, evaluated: list[Session], listener: EpochListener
) -> Record:
    """Teach every session, and after each predict the validation and test items of all `evaluated` ones."""
    state.restore(learner)
    record = state.record
    for row in record.curves:
        listener(row)
    for index in range(record.session, len(learner.course.sessions)):
        record.session = learner.session_index = index
        if not record.epochs_done:
            reseed(seed, learner.session.name, "start")
            with learner.evaluating(), _timed(record):
                learner.start_session()
        for place, phase in list(enumerate(learner.phases()))[record.phase :]:
            record.phase, learner.phase = place, phase
            if not record.epochs_done:
                with learner.evaluating():
                    learner.start_phase()
            fit_phase(learner, state, seed, listener)
            record.epochs_done = 0
        record.phase = 0
        reseed(seed, learner.session.name, "end")
        with learner.evaluating(), _timed(record):
            learner.end_session()
        _predict(learner, evaluated, record)
    return record


def _predict(learner: Learner, evaluated: list[Session], record: Record) -> None:
    for session in evaluated:
        for role, items in (("val", session.val), ("test", session.test)):
            if len(items):
                mean, std = learner.predict(items)
                where = {"after": learner.session.name, "session": session.name, "role": role}
                record.predictions.append(where | {"index": items.tolist(), "mean": mean.tolist(), "std": std.tolist()})
