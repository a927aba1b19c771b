"""A second device for a machine that has none. Its tensors say `meta`, hold CPU data, and mix as a GPU's do."""

from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE, aten = torch.device("meta"), torch.ops.aten
COPIES = {aten.copy_.default, aten._to_copy.default}
INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})

    def tolist(self):
        return self.held.tolist()

    def numpy(self):
        raise TypeError("a device's tensor must come to the host before NumPy reads it")


def _run(op, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    remote = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, Remote)}
    if not remote and kwargs.get("device") != DEVICE:
        return op(*args, **kwargs)
    # As with CUDA, scalars may stay on the host, and so may the indices of a tensor on the device.
    checked = [args[0], *args[2:3]] if op in INDEXING else [] if op in COPIES else tensors
    if remote and any(not isinstance(one, Remote) and isinstance(one, torch.Tensor) and one.ndim for one in checked):
        raise RuntimeError(f"{op} was given tensors of two devices")
    leaves_device = kwargs.get("device") not in (None, DEVICE) or (op == aten.copy_.default and args[0].is_cpu)
    args, kwargs = tree_map(lambda leaf: leaf.held if isinstance(leaf, Remote) else leaf, (args, kwargs))
    result = op(*args, **kwargs | ({"device": torch.device("cpu")} if kwargs.get("device") else {}))

    if torch.Tag.inplace_view in op.tags:  # such as a GRU's transpose_
        with no_dispatch():
            remote[id(result)].as_strided_(result.shape, result.stride(), result.storage_offset())

    def placed(leaf):
        if leaves_device or not isinstance(leaf, torch.Tensor):
            return leaf
        with torch.inference_mode(leaf.is_inference()):
            return remote[id(leaf)] if id(leaf) in remote else Remote(leaf)

    return tree_map(placed, result)


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


class _Literals(TorchFunctionMode):
    """Lists become tensors below the dispatcher, where they would lose their data."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if function is torch.Tensor.new_tensor and isinstance(args[0], Remote):
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], Remote):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.as_tensor(part) if isinstance(part, list | np.ndarray) else part for part in parts)
            return function(args[0], index, *args[2:])
        return function(*args, **kwargs)


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def strategy():
    return SingleDeviceStrategy(DEVICE, _Accelerator())


@contextmanager
def stand_in_device():
    with pytest.MonkeyPatch.context() as patch, _Literals(), _Operations():
        patch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which knows no `meta`
        patch.setattr(torch, "is_autocast_enabled", lambda *_: False)
        yield
