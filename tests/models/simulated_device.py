"""A second device on torch's `privateuseone` backend. It computes on the CPU, and has CUDA's rules on mixing devices.

Registering a backend cannot be undone, so this is used in a separate process.
"""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

BACKEND, DEVICE_NAME = "simulated", "simulated:0"
aten = torch.ops.aten
COPY_OPERATIONS = (aten._to_copy, aten.copy_)
# Their indices may be on the CPU.
INDEX_OPERATIONS = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
SYNCHRONIZING_OPERATIONS = (
    aten._local_scalar_dense,
    aten.nonzero,
    aten.equal,
    aten.masked_select,
    aten._unique2,
    aten.bincount,
)


class SimulatedTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        self = cls._make_wrapper_subclass(cls, values.shape, **layout, dtype=values.dtype, device=DEVICE_NAME)
        self.values_on_cpu = values
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError(f"{func} was called outside the simulation")

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, tensor):
        """torch's setter replaces only the wrapper's storage, which holds no values."""
        torch.Tensor.data.__set__(self, tensor)
        self.values_on_cpu = tensor.values_on_cpu

    def tolist(self):
        return self.cpu().tolist()


class SimulatedDevice(TorchDispatchMode):
    """A context. `counts` has the `uploads`, and the `waits`: calls after which CUDA's queue would be empty."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()
        torch.utils.backend_registration._setup_privateuseone_for_python_backend(BACKEND)
        backend = getattr(torch, BACKEND)  # its random numbers are the CPU's
        backend.get_rng_state, backend.set_rng_state = lambda device: None, lambda state, device: None
        torch.autograd.set_multithreading_enabled(False)
        # torch turns a list into a tensor with these two, and no mode sees that.
        self.kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
        self.kernels.impl("empty_strided", _allocate_strided)
        self.kernels.impl("_copy_from", self._upload_tensor)

    def _upload_tensor(self, source, target, non_blocking=False):
        self.counts.update(uploads=1, waits=1)
        target.values_on_cpu.copy_(source)
        return target

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        any_remote = any(isinstance(tensor, SimulatedTensor) for tensor in tensors)
        stays_remote = torch.device(kwargs["device"]).type != "cpu" if kwargs.get("device") else any_remote
        if not (any_remote or stays_remote):
            return func(*args, **kwargs)
        self._count_transfers(func, args, kwargs, tensors, stays_remote)
        plain_args, plain_kwargs = tree_map_only(SimulatedTensor, lambda tensor: tensor.values_on_cpu, (args, kwargs))
        result = func(*plain_args, **plain_kwargs | ({"device": "cpu"} if kwargs.get("device") else {}))
        if func.overloadpacket is aten.copy_:
            return args[0]
        if not stays_remote or result is None:
            return result
        return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, SimulatedTensor, result))

    def _count_transfers(self, func, args, kwargs, tensors, stays_remote):
        operation = func.overloadpacket
        local = [tensor for tensor in tensors if not isinstance(tensor, SimulatedTensor) and tensor.dim()]
        if operation in COPY_OPERATIONS:
            source = tensors[-1]
            to_remote = isinstance(args[0], SimulatedTensor) if operation is aten.copy_ else stays_remote
            if to_remote != isinstance(source, SimulatedTensor) and source.numel():
                self.counts.update(uploads=to_remote, waits=not (to_remote and kwargs.get("non_blocking")))
        elif operation in INDEX_OPERATIONS and isinstance(args[0], SimulatedTensor):
            masks = sum(index is not None and index.dtype == torch.bool for index in args[1])
            self.counts.update(uploads=len(local), waits=len(local) + masks)
        elif local or (operation in INDEX_OPERATIONS):
            raise RuntimeError(f"{func} got tensors on two devices")
        else:
            self.counts.update(waits=operation in SYNCHRONIZING_OPERATIONS)


def _allocate_strided(size, stride, dtype=None, **placement):
    return SimulatedTensor(torch.empty_strided(size, stride, dtype=dtype))
