"""Every row on a second device, which rejects tensors that were left on the host."""

import pytest
import torch
from stand_in import DEVICE, stand_in_device, strategy
from support import plain_trainer

import vrqa
from vrqa.spec import CONF, read_yaml

pytestmark = [pytest.mark.xdist_group("devices"), pytest.mark.filterwarnings("ignore:.*meta")]
TINY = {
    "views": {"width": 128, "viewport": 28, "frames": 2},
    "stream.max_train": 4,
    "training": {"batch": 4},
    "optimizer": "torch.optim.SGD",  # the fused Adam knows its devices by name
    "precision": "fp32",
    "head.scan": {"width": 8, "paths": 2},
}
SAME_CODE = {"asal-last", "ridge-best", "rl-scaniqa-dinov2"}  # as another row, after a larger frozen encoder


def rows(benchmark):
    return [row for row in read_yaml(CONF / f"benchmark/{benchmark}.yaml")["rows"] if row not in SAME_CODE]


def predictions(row, data, is_continual, **trainer):
    learner = vrqa.create_learner(row, data)
    sessions = [data.sessions[0], data.union] if row == "jt" else data.sessions[:2] if is_continual else [data]
    options = {"max_epochs": 1, "limit_train_batches": 2, "limit_val_batches": 1, "num_sanity_val_steps": 0}
    for session in sessions:
        plain_trainer(**options, **{name: make() for name, make in trainer.items()}).fit(learner, session)
    predictor = plain_trainer(inference_mode=False, **{name: make() for name, make in trainer.items()})
    return torch.cat([batch["prediction"] for batch in predictor.predict(learner, data)])


def check(row, folder, is_continual=False, **settings):
    data = vrqa.QualityDataModule(folder, **TINY, **settings)
    expected = predictions(row, data, is_continual)
    with stand_in_device():
        found = predictions(row, data, is_continual, strategy=strategy, accelerator=lambda: "auto")
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)


def test_the_stand_in_rejects_what_a_gpu_would():
    with stand_in_device():
        there, here = torch.ones(3, device=DEVICE), torch.ones(3)
        assert (there[torch.tensor([0, 1])] * torch.tensor(2.0)).cpu().tolist() == [2, 2]
        for mixed in (lambda: there + here, lambda: here[there.long()], lambda: torch.cat([here, there]), there.numpy):
            with pytest.raises((RuntimeError, TypeError)):
                mixed()


@pytest.mark.parametrize("row", rows("cl"))
@pytest.mark.parametrize("profile", ["default", "paper"])
def test_continual_rows(videos, row, profile):
    check(row, videos, is_continual=True, profile=profile, encoder={"depth": 1})


@pytest.mark.parametrize("row", [row for row in rows("jt") if row not in ("asal", "ridge", "rl-scaniqa")])
def test_joint_rows(videos, row):
    check(row, videos, encoder={"depth": 1})


@pytest.mark.parametrize("row", [row for row in rows("scan") if row not in rows("jt")] + ["rl-scaniqa"])
def test_scanpath_rows(stills, row):
    check(row, stills)
