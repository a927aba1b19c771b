import json

import numpy as np
import pytest
import safetensors.torch
import scipy.stats
import timm
import torch

from vrqa.errors import VrqaError
from vrqa.media.distortions import blur, noise
from vrqa.models.checkpoint import load_model, save_model
from vrqa.models.encoder import Encoder
from vrqa.models.heads import hysteresis
from vrqa.models.niqe import NiqeEncoder, NiqeHead, fit_asymmetric
from vrqa.models.quality import QualityModel
from vrqa.models.specs import EncoderSpec, ModelSpec, Scale
from vrqa.synth.scenes import render_scene


def test_the_papers_features_are_timms_own():
    pixels = render_scene("City", 0, 128)
    ours = Encoder(EncoderSpec(pooling="last", front=False))
    ours.precision = "fp32"
    plain = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).eval()
    picture = (torch.tensor(pixels) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    np.testing.assert_allclose(
        ours.encode(pixels[None, None]), plain(picture.permute(2, 0, 1)[None]).detach(), atol=1e-3
    )


def test_local_weights_never_call_the_hub(tmp_path, monkeypatch):
    network = timm.create_model("resnet18")
    safetensors.torch.save_file(network.state_dict(), tmp_path / "own.safetensors")
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("the network was used"))
    encoder = Encoder(EncoderSpec(weights=[str(tmp_path / "own.safetensors")], frozen=False))
    assert torch.equal(encoder.branches[0].trunk.network.conv1.weight, network.conv1.weight)


@pytest.mark.parametrize(
    "spec", [{"names": ["nonesuch"]}, {"weights": ["missing.pt"]}, {"names": ["hf-hub:a/b"]}, {"names": ["filters@x"]}]
)
def test_weights_that_cannot_be_had_are_an_error_and_never_random(spec):
    with pytest.raises(VrqaError):
        Encoder(EncoderSpec(**spec))


def test_hysteresis_by_hand():
    soft_minimum = (3 * np.exp(-3) + np.exp(-1)) / (np.exp(-3) + np.exp(-1))
    assert hysteresis(torch.tensor([[3.0, 1.0]])).item() == pytest.approx(((3 + soft_minimum) / 2 + (3 + 1) / 2) / 2)


@pytest.mark.parametrize("shape", [0.7, 1.0, 2.0])
def test_niqe_recovers_a_generalised_gaussians_shape(shape):
    sample = torch.tensor(scipy.stats.gennorm.rvs(shape, size=200_000, random_state=0), dtype=torch.float32)
    assert fit_asymmetric(sample)[0].item() == pytest.approx(shape, rel=0.03)


def test_niqe_rates_blur_and_noise_below_clean_scenes():
    rng = np.random.default_rng(0)
    clean = [render_scene("Forest", index, 512) for index in range(6)]
    pictures = np.stack([*clean, blur(clean[-1], 2, rng), noise(clean[-1], 25, rng)])
    features = torch.from_numpy(NiqeEncoder().encode(pictures[:, None]))[:, None]
    head = NiqeHead()
    head.fit(features[:5], torch.arange(5.0))
    unseen, blurred, noisy = head(features[5:])[0]
    assert unseen > max(blurred, noisy)


def test_scales_round_trip_in_both_directions():
    assert Scale(worst=0, best=100).to_training(25) == 2
    assert Scale(worst=80, best=0).to_training(20) == 4
    assert Scale(worst=80, best=0).from_training(4) == 20


@pytest.mark.parametrize("kind", ["gaussian", "linear", "vsfa", "motion", "graph"])
def test_checkpoints_reload_with_the_same_predictions(tmp_path, kind):
    model = QualityModel(ModelSpec.build({"clip_shape": (7, 12), "head.kind": kind, "scale.best": 100})).eval()
    clips = torch.randn(4, 7, 12)
    save_model(tmp_path, model)
    loaded = load_model(tmp_path)
    torch.testing.assert_close(loaded(clips), model(clips), atol=0, rtol=0)
    assert loaded.spec.scale.best == 100


def test_damaged_or_newer_checkpoints_name_the_cause(tmp_path):
    save_model(tmp_path, QualityModel(ModelSpec(clip_shape=(7, 12))))
    weights, description = tmp_path / "model.safetensors", tmp_path / "model.json"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(VrqaError, match="damaged"):
        load_model(tmp_path)
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format": 99}))
    with pytest.raises(VrqaError, match="upgrade"):
        load_model(tmp_path)
