"""Learners and DataModules under a user's own Trainer."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import scipy.stats
import torch
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from support import plain_trainer, small_data
from torch.utils.data import DataLoader

import vrqa
from vrqa.data.provenance import has_seen, is_complete
from vrqa.errors import VrqaError
from vrqa.joint.learner import Learner
from vrqa.models.checkpoint_files import read_description


def weights(learner):
    return torch.cat([weight.detach().flatten() for weight in learner.model.parameters()])


def predictions(learner, data):
    batches = plain_trainer().predict(learner, data)
    return pd.Series(*(torch.cat([batch[name] for batch in batches]).numpy() for name in ("prediction", "index")))


def stream(learner, sessions, **options):
    for session in sessions:
        plain_trainer(**options).fit(learner, session)
    return learner


@pytest.fixture
def data(videos):
    return small_data(videos)


def test_fit_and_test_log_the_metrics_of_the_predictions(data, tmp_path):
    learner = vrqa.create_learner("asal", data)
    stopper = EarlyStopping("val/srcc", mode="max", min_delta=1, patience=2)
    trainer = plain_trainer(max_epochs=15, callbacks=[stopper], logger=CSVLogger(tmp_path))
    trainer.fit(learner, data)
    (logged,) = trainer.test(learner, data, verbose=False)
    predicted = predictions(learner, data)
    mos = data.items.loc[predicted.index, "mos"]
    assert trainer.current_epoch == 3 and len(learner.memory) and sorted(predicted.index) == sorted(data.session.test)
    assert logged["test/srcc"] == pytest.approx(scipy.stats.spearmanr(predicted, mos)[0], abs=1e-6)
    assert logged["test/plcc"] == pytest.approx(scipy.stats.pearsonr(predicted, mos)[0], abs=1e-5)
    assert logged["test/rl2e"] == pytest.approx((((predicted - mos) / np.ptp(mos)) ** 2).mean(), rel=1e-4)
    log = pd.read_csv(next(tmp_path.rglob("metrics.csv")))
    assert log["train/loss"].count() == log["val/srcc"].count() == 3
    (kept,) = trainer.validate(learner, data, verbose=False)
    assert kept["val/srcc"] == pytest.approx(log["val/srcc"].max(), abs=1e-6)


def test_a_plain_pytorch_loop_learns_from_the_dataset(data):
    learner = vrqa.create_learner("seqft", data)
    optimizer, losses = torch.optim.Adam(learner.parameters(), 3e-3), []
    for _ in range(30):
        for batch in DataLoader(data.train_set, batch_size=32, shuffle=True):
            losses.append(torch.nn.functional.mse_loss(learner(batch["clips"])[0], batch["scores"]))
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
    item = data.train_set[3]
    assert item["mos"] == pytest.approx(data.items["mos"][int(item["index"])]) and item["clips"].shape[0] == 7
    assert sum(losses[-3:]) < 0.5 * sum(losses[:3])


def test_a_users_own_loaders_fire_the_hooks_or_are_refused(data):
    learner = vrqa.create_learner("asal", data)
    for session in data.sessions:
        plain_trainer().fit(learner, DataLoader(session.train_set, 8), DataLoader(session.val_set, 8))
    assert learner.session_index == 2 and len(learner.memory) == 48
    with pytest.raises(VrqaError, match="needs to know its session"):
        plain_trainer().fit(learner, DataLoader(list(data.train_set), 8))


@pytest.mark.parametrize("method", ["asal", "si", "mer", "magr", "slca", "ewc", "ridge"])
@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_other_precisions_clipping_and_accumulation_learn_what_float32_does(data, method, precision):
    options = {"gradient_clip_val": 0.5, "accumulate_grad_batches": 2}
    plain, other = (
        stream(
            vrqa.create_learner(method, data, loss={"reparameterise": False}), data.sessions, precision=own, **options
        )
        for own in ("32-true", precision)
    )
    items = data.session.val
    assert np.corrcoef(plain.predict(items)[0], other.predict(items)[0])[0, 1] > 0.9


def test_clipping_and_accumulation_are_the_trainers(data):
    def moved(**options):
        learner = vrqa.create_learner("seqft", data, optimizer="torch.optim.SGD", training={"weight_decay": 0})
        before, trainer = weights(learner), plain_trainer(max_epochs=1, **options)
        trainer.fit(learner, data)
        return (weights(learner) - before).norm().item(), trainer.global_step

    steps = -(-len(data.session.train) // 16)
    assert moved(gradient_clip_val=0.01, accumulate_grad_batches=steps) == (pytest.approx(1e-3 * 0.01, rel=0.05), 1)
    assert moved()[0] > 1e-4


def test_the_policy_learns_under_accumulation_clipping_and_mixed_precision(stills):
    data = small_data(stills, views={"width": 192, "viewport": 32})
    learner = vrqa.create_learner("rl-scaniqa", data)
    before = learner.head.policy.gru.weight_hh_l0.detach().clone()
    trainer = plain_trainer(accumulate_grad_batches=2, gradient_clip_val=0.5, precision="bf16-mixed")
    trainer.fit(learner, data)
    assert not torch.equal(before, learner.head.policy.gru.weight_hh_l0) and trainer.callback_metrics["train/kl"] > 0


def test_a_users_optimiser_and_scheduler_are_left_alone_but_phases_still_freeze(data):
    class Own(type(vrqa.create_learner("slca", data))):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1, weight_decay=0.1)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    learner, seen = vrqa.create_learner(Own, data), []

    def note(trainer, *_):
        backbone = learner.model.backbone[1][0].weight.detach().clone()
        seen.append((learner.phase.name, trainer.optimizers[0].param_groups[0]["lr"], backbone))

    stream(learner, data.sessions, limit_train_batches=1, callbacks=[LambdaCallback(on_train_batch_start=note)])
    assert [row[:2] for row in seen[-4:]] == [("train", 0.1), ("train", 0.05), ("align", 0.1), ("align", 0.05)]
    assert not torch.equal(seen[-4][2], seen[-3][2]) and torch.equal(seen[-2][2], seen[-1][2])


def test_stopping_early_skips_no_phase_and_a_limit_on_steps_says_so(data):
    learner, phases = stream(vrqa.create_learner("lwf", data), data.sessions[:2]), []
    watch = LambdaCallback(on_train_epoch_end=lambda *_: phases.append(learner.phase.name))
    stopper = EarlyStopping("val/srcc", mode="max", min_delta=2, patience=0)
    plain_trainer(max_epochs=3, callbacks=[watch, stopper]).fit(learner, data.sessions[2])
    assert phases == ["warm-up"] * 3 + ["train"]
    with pytest.warns(UserWarning, match="before the phase 'train'"):
        plain_trainer(max_steps=1).fit(learner, data.sessions[2])


@pytest.mark.parametrize("method", ["asal", "lwf", "slca", "derpp"])
def test_ckpt_path_resumes_any_epoch_of_a_session_exactly(data, tmp_path, method):
    unbroken = stream(vrqa.create_learner(method, data), data.sessions[:2])
    saver = ModelCheckpoint(tmp_path, save_top_k=-1)
    plain_trainer(callbacks=[saver], enable_checkpointing=True).fit(unbroken, data.sessions[2])
    for path in sorted(tmp_path.glob("*.ckpt")):
        resumed = vrqa.create_learner(method, data)
        plain_trainer().fit(resumed, data.sessions[2], ckpt_path=path)
        torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)
    with pytest.raises(VrqaError, match="another session"):
        plain_trainer().fit(resumed, data.sessions[1], ckpt_path=path)


@pytest.mark.parametrize("method", ["asal", "ewc", "slca", "ridge"])
def test_a_checkpoint_goes_on_to_the_next_session(data, tmp_path, method):
    learner, saver = stream(vrqa.create_learner(method, data), data.sessions[:1]), ModelCheckpoint(tmp_path)
    plain_trainer(callbacks=[saver], enable_checkpointing=True).fit(learner, data.sessions[1])
    loaded = type(learner).load_from_checkpoint(saver.best_model_path)
    assert predictions(stream(loaded, data.sessions[2:]), data).equals(
        predictions(stream(learner, data.sessions[2:]), data)
    )
    with pytest.raises(VrqaError, match=f"saved by {type(learner).__name__}"):
        Learner.load_from_checkpoint(saver.best_model_path)


def test_opening_a_checkpoint_imports_no_code_that_the_user_does_not_name(data, tmp_path, monkeypatch):
    (tmp_path / "own_optimiser.py").write_text("import torch\nclass Own(torch.optim.SGD): pass")
    monkeypatch.syspath_prepend(tmp_path)
    trainer = plain_trainer()
    trainer.fit(vrqa.create_learner("seqft", data, optimizer="own_optimiser.Own"), data)
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    del sys.modules["own_optimiser"]
    with pytest.raises(VrqaError, match=r"own_optimiser\.Own"):
        Learner.load_from_checkpoint(tmp_path / "a.ckpt")
    assert "own_optimiser" not in sys.modules
    assert Learner.load_from_checkpoint(tmp_path / "a.ckpt", plugins=["own_optimiser.Own"]).recipe.optimizer
    torch.save({"hyper_parameters": print}, tmp_path / "pickled.ckpt")
    with pytest.raises(VrqaError, match="not the checkpoint"):
        Learner.load_from_checkpoint(tmp_path / "pickled.ckpt")


def test_an_exported_model_scores_files_as_the_learner_does(stills, tmp_path):
    data = small_data(stills)
    learner = stream(vrqa.create_learner("asal", data), [data])
    learner.export(tmp_path)
    index, expected = next(predictions(learner, data).items())
    rating = vrqa.score(data.items["file"][index], "equirectangular", "mono", model=tmp_path)
    assert rating.score == pytest.approx(expected, abs=2e-3)


def test_an_exported_model_never_claims_to_have_seen_less_than_it_has(stills, videos, tmp_path):
    first, second, other = (
        small_data(stills, seed=0),
        small_data(stills, seed=1),
        small_data(videos, views={"frames": 1}),
    )
    learner = stream(vrqa.create_learner("seqft", first), [first, second])
    learner.export(tmp_path / "two-splits")
    record = read_description(tmp_path / "two-splits")["trained_on"]
    assert is_complete(record) and has_seen(record, first.course.dataset)[first.session.train].all()
    stream(learner, [other]).export(tmp_path / "two-datasets")
    assert not is_complete(read_description(tmp_path / "two-datasets")["trained_on"])


def test_testing_after_the_sessions_leaves_out_the_base_items_that_trained(data):
    learner = stream(vrqa.create_learner("ridge", data), data.sessions)
    (logged,) = plain_trainer().test(learner, data, verbose=False)
    predicted = predictions(learner, data)[np.concatenate([session.session.test for session in data.sessions])]
    mos = data.items.loc[predicted.index, "mos"]
    assert len(mos) < len(data.session.test)
    assert logged["test/rl2e"] == pytest.approx((((predicted - mos) / np.ptp(mos)) ** 2).mean(), rel=1e-4)


def test_a_session_fitted_twice_is_remembered_once(data):
    once, twice = (stream(vrqa.create_learner("ridge", data), data.sessions * count) for count in (1, 2))
    assert predictions(once, data).equals(predictions(twice, data))


def test_what_would_silently_be_another_method_is_refused(data):
    trainer, learner = plain_trainer(), vrqa.create_learner("asal", data)
    trainer.fit(learner, data.sessions[0])
    with pytest.raises(VrqaError, match="a new Trainer"):
        trainer.fit(learner, data.sessions[1])
    with pytest.raises(VrqaError, match=r"data\.union"):
        stream(vrqa.create_learner("jt", data), data.sessions)
    with pytest.raises(VrqaError, match="no continual method"):
        stream(vrqa.create_learner("niqe", data), data.sessions)
    with pytest.raises(VrqaError, match="protocol"):
        vrqa.create_learner("asal", data, protocol="paper")
    with pytest.raises(VrqaError, match=r"no method 'nonesuch'.*derpp.*glance"):
        vrqa.create_learner("nonesuch", data)


def test_a_memory_may_grow_and_still_resumes_and_reports_its_bytes(data, tmp_path):
    class Hoarder(Learner):
        def __init__(self, model, recipe):
            super().__init__(model, recipe)
            self.register_buffer("kept", torch.empty(0))

        def extra_loss(self, batch):
            self.kept = torch.cat([self.kept, batch.scores])
            return (batch.mean.mean() - self.kept.mean()).square()

        def end_session(self):
            self.register_buffer(f"mean{self.session_index}", self.kept.mean())

    unbroken, saver = (
        stream(vrqa.create_learner(Hoarder, data), data.sessions[:2]),
        ModelCheckpoint(tmp_path, save_top_k=-1),
    )
    plain_trainer(callbacks=[saver], enable_checkpointing=True).fit(unbroken, data.sessions[2])
    resumed = vrqa.create_learner(Hoarder, data)
    plain_trainer().fit(resumed, data.sessions[2], ckpt_path=min(tmp_path.glob("*.ckpt")))
    assert torch.equal(weights(resumed), weights(unbroken))
    assert resumed.stored_bytes() == 4 * (2 * sum(len(part.train_set) for part in data.sessions[1:]) + 3)


def test_the_trainer_with_its_defaults_works(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.Trainer(max_epochs=1, accelerator="cpu").fit(vrqa.create_learner("ridge", data), data)
    (path,) = tmp_path.rglob("*.ckpt")
    assert torch.load(path, weights_only=True)["state_dict"]["model.head.ridge.count"] == len(data.train_set)
    pl.Trainer(fast_dev_run=True, accelerator="cpu").fit(vrqa.create_learner("asal", data), data)


def test_importing_vrqa_silences_no_warning_and_no_logger():
    script = """
import importlib, logging, pkgutil, warnings
import gymnasium, matplotlib.figure, pytorch_lightning, scipy.stats, sklearn.manifold, timm, torchmetrics
def state():
    return list(warnings.filters), [logging.getLogger(name).level for name in ("", "pytorch_lightning")]
before = state()
import vrqa
for module in pkgutil.walk_packages(vrqa.__path__, "vrqa."):
    importlib.import_module(module.name)
assert state() == before, [rule for rule in state()[0] if rule not in before[0]]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
