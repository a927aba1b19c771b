"""What a method would store at the paper's size."""

import copy
from functools import cache

import torch

from vrqa.joint.learner import Learner
from vrqa.models.quality import QualityModel
from vrqa.models.specs import ModelSpec
from vrqa.settings.schema import Settings
from vrqa.spec import find_conf, read_yaml


@cache
def _paper_model(frames: int) -> QualityModel:
    paper = Settings.build(read_yaml(find_conf("profile", "paper")))
    shape = (frames, 1, paper.views.width // 2, paper.views.width, 3)
    with torch.device("meta"):
        return QualityModel(ModelSpec(encoder=paper.encoder, head=paper.head, clip_shape=shape), pretrained=False)


def paper_bytes(learner: Learner) -> int:
    """Counted on a copy under the paper profile, whose tensors have no data."""
    spec = learner.model.spec
    if learner.needs_frozen_encoder or not spec.encoder.frozen:
        return learner.stored_bytes()
    with torch.device("meta"):
        twin = type(learner)(copy.copy(_paper_model(spec.clip_shape[0])), learner.recipe)
    empty = dict(twin.named_buffers())
    for key, grown in learner.named_buffers():
        path, _, name = key.rpartition(".")
        if key not in empty and not key.startswith("model."):
            twin.register_buffer(key.replace(".", "_"), grown)
        elif key in empty and not empty[key].numel():  # as many rows, each of the paper's size
            twin.get_submodule(path).register_buffer(name, empty[key].new_empty(len(grown), *empty[key].shape[1:]))
    return twin.stored_bytes()
