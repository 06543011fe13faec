"""Every use of torch's private API. Each raises an AttributeError if torch no longer has what it calls."""

from datetime import timedelta
from inspect import signature
from typing import Any

import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import reduce_tensor


def onednn_linear(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Returns `inputs @ weight.T`, computed by oneDNN. It has no gradient."""
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, None, "none", [], "")


def pack_for_onednn(weight: torch.Tensor, rows: int) -> torch.Tensor:
    """Returns a copy of a weight in the layout that `onednn_linear` reads fastest, for inputs of about so many rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows)


def allow_recompiles(count: int) -> None:
    """Lets `torch.compile` keep this many versions of one function. Only torch 2.13 has a public name for it."""
    torch._dynamo.config.recompile_limit = count


def lead_gloo_group(store: dist.Store, name: str, size: int, address: str, timeout: timedelta) -> Any:
    """Joins, as rank 0, the named gloo group that other processes make through torch. It listens only at `address`."""
    # These are the keys under which torch makes a named group on their side.
    for prefix in (name, f"{name}/", "cpu/"):
        store = dist.PrefixStore(prefix, store)
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._devices = [gloo.create_device(hostname=address)]
    options._timeout = timeout
    return gloo(store, 0, size, options)


def lead_nccl_group(store: dist.Store, name: str, size: int, device: torch.device, timeout: timedelta) -> Any:
    """Joins, as rank 0, the named NCCL group that other processes make through torch, apart from any default group.

    It connects at once, since a member that does so too would otherwise wait for the first broadcast.
    """
    c10d: Any = dist.distributed_c10d
    own_keys = dist.PrefixStore(name, store)
    return c10d._new_process_group_helper(size, 0, [], "nccl", own_keys, name, timeout=timeout, device_id=device)[0]


def cuda_ipc_recipe(tensor: torch.Tensor, device_name: str) -> tuple[Any, tuple[Any, ...]]:
    """Returns the function and arguments by which another process opens a CUDA tensor, with its device renamed."""
    rebuild, arguments = reduce_tensor(tensor)
    named = dict(zip(signature(rebuild).parameters, arguments, strict=True))
    return rebuild, tuple((named | {"storage_device": device_name}).values())
