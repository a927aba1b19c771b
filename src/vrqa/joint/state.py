"""Where a run stands, saved at the end of an epoch so that it can resume there."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from vrqa.errors import VrqaError
from vrqa.joint.ranks import is_first_rank
from vrqa.models.checkpoint import write_tensors

Tensors = dict[str, Tensor]


@dataclass
class Record:
    """Random state is not here, because each epoch is seeded from the run's seed and its own position."""

    session: int = 0
    phase: int = 0
    epochs_done: int = 0
    best_srcc: float = -2.0
    seconds: float = 0.0
    curves: list[dict[str, Any]] = field(default_factory=list)
    predictions: list[dict[str, Any]] = field(default_factory=list)


class RunState:
    def __init__(self, path: Path, min_interval_s: float = 0.0) -> None:
        """Epochs that end within `min_interval_s` of the last save are not saved."""
        self.path, self.min_interval_s = path, min_interval_s
        self.record = Record()
        self.optimizer: Tensors = {}
        self.best: Tensors = {}
        self._saved_at = time.monotonic()

    def restore(self, learner: nn.Module) -> None:
        if not self.path.exists():
            return
        parts: dict[str, Tensors] = {"learner": {}, "optimizer": self.optimizer, "best": self.best}
        try:
            with safe_open(self.path, "pt") as file:
                self.record = Record(**json.loads(file.metadata()["record"]))
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    part, _, name = key.partition("/")
                    parts[part][name] = file.get_tensor(key).clone()
        except SafetensorError as error:
            raise VrqaError(f"{self.path} is damaged; delete it to restart that run") from error
        learner.load_state_dict(parts["learner"])

    def save(self, learner: nn.Module, optimizer_state: dict[int, Tensors]) -> None:
        if not is_first_rank() or time.monotonic() - self._saved_at < self.min_interval_s:
            return
        moments = {f"{index}.{name}": value for index, own in optimizer_state.items() for name, value in own.items()}
        parts = {"learner": learner.state_dict(), "optimizer": moments, "best": self.best}
        tensors = {f"{part}/{name}": value for part, own in parts.items() for name, value in own.items()}
        write_tensors(self.path, tensors, {"record": json.dumps(asdict(self.record))})
        self._saved_at = time.monotonic()

    def optimizer_state(self) -> dict[int, Tensors]:
        state: dict[int, Tensors] = {}
        for key, value in self.optimizer.items():
            index, _, name = key.partition(".")
            state.setdefault(int(index), {})[name] = value
        return state
