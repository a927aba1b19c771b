import hashlib

import numpy as np
import pytest
import torch
from support import real_data

from vrqa.data.views import render
from vrqa.media.distortions import DISTORTIONS, blend, patch_mask
from vrqa.models.encoder import Encoder
from vrqa.models.pretrained import SHIPPED_TRUNKS
from vrqa.models.specs import EncoderSpec, ViewSpec
from vrqa.pretraining import exposure
from vrqa.pretraining.places import panoramas_for
from vrqa.sphere.geometry import GRID
from vrqa.sphere.sampling import resize
from vrqa.synth.generate import read_panorama


def test_the_shipped_weights_are_never_replaced():
    assert hashlib.sha256(SHIPPED_TRUNKS["exposure"].read_bytes()).hexdigest()[:16] == "2300edc157addcf2"


def test_it_tells_a_washed_out_disc_from_a_blurred_one_on_panoramas_that_it_never_saw():
    encoder, lost = Encoder(EncoderSpec(names=["exposure"])), []
    for path in panoramas_for("val", real_data("panoramas"))[::3]:
        clean, mask = resize(read_panorama(path), 1024, 512), patch_mask(512, 1024, *GRID[18], 45)
        faults = (("overexposure", 0.7), ("blur", 2))
        pictures = [blend(clean, DISTORTIONS[name](clean, amount, None), mask) for name, amount in faults]
        views = np.stack([render(picture, ViewSpec(kind="grid"), False)[18] for picture in pictures])
        lost.append(encoder.maps(torch.from_numpy(views))[0][:, 0].float().mean((1, 2)))
    washed, blurred = torch.stack(lost).mean(0)
    assert washed == pytest.approx(0.3 * 0.6, abs=0.06) and blurred < 0.04  # the disc fills about 60% of the view


def test_the_training_target_is_the_contrast_that_was_lost():
    torch.manual_seed(0)
    planes, lost = exposure.exposed(torch.zeros(200, 5, 56, 56), exposure.RAYS[torch.arange(200) % 2])
    torch.testing.assert_close(planes, lost[:, :1].expand_as(planes))  # black rises by the share lost to white
    assert 0.2 < (lost[:, 0].amax((1, 2)) > 0).float().mean() < 0.45


def test_the_command_writes_weights_that_load(scenes, stills, tmp_path):
    exposure.main([str(scenes), str(stills), str(out := tmp_path / "mine.safetensors"), "--views=8", "--epochs=5"])
    assert Encoder(EncoderSpec(names=["exposure"], weights=[str(out)], front=False)).features_per_view == 4
