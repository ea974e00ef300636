"""The ATen ops that the dispatch mode takes whole, with their derivatives.

Autograd comes before any mode. It splits a composite op such as `linear` into others, and gives an op such as `relu`
PyTorch's formula for its gradient. Neither suits an op that Lua has overridden. So while a mode wants an op whole, that
has an autograd kernel here, which takes its derivatives from Tenon.
"""

import collections
import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

import tenon
from tenon._recipes import Recipe, leaves, map_leaves
from tenon.torch import _aten, _transforms, _values

# Tenon has the ops whose names start so, but not the private ones that PyTorch's splits or formulas would call.
_ALWAYS = (
    "_adaptive_avg_pool3d",
    "_cdist",
    "_pdist",
    "_upsample_",
    "avg_pool3d",
    "conj_physical",
    "embedding_bag",
    "fractional_max_pool",
    "grid_sampler",
    "index_fill",
    "linalg_",
    "masked_scatter",
    "max_pool3d",
    "multilabel_margin_loss",
    "replication_pad",
    "segment_reduce",
    "upsample_",
)

_LIST_OVERLOADS = """function()
  local overloads = {}
  for _, name in ipairs(tn.op_names("aten")) do
    for _, overload in ipairs(tn.describe_op(name).overloads) do
      overloads[#overloads + 1] = { overload.overridden, overload.schema:match("::([%w_]+)%.?([%w_]*)") }
    end
  end
  return overloads
end"""

_lock = threading.Lock()
_users: collections.Counter[Any] = collections.Counter()
_libraries: dict[Any, torch.library.Library] = {}


def wanted(vm: tenon.VM) -> set[Any]:
    """The ops that a Lua library overrides, with their in-place forms, and those of `_ALWAYS`."""
    ops = set()
    for is_overridden, name, overload in vm._function(_LIST_OVERLOADS)():
        op = _aten.find(name, overload) if is_overridden or name.startswith(_ALWAYS) else None
        if op and not (op.is_view or op._schema.is_mutable or _aten.computes_nothing(op)):
            in_place = _aten.find(name + "_", overload)
            ops |= {op, in_place} if in_place and _aten.functional_form(in_place) is op else {op}
    return ops


def _describe(vm: tenon.VM, op: Any, /, *args: Any, **kwargs: Any) -> _transforms.Call:
    key = f"the VM at {id(vm):#x}"
    _transforms.name_vm(key, vm)
    # The backward pass must not update the running statistics again.
    written = _values.positions_where(_values.is_statistic, op._schema, args, kwargs)
    args, kwargs = map_leaves(_values.constant, (args, kwargs))
    return _transforms.Call(key, Recipe.of_call(vm, _values.full_name(op._schema), args, kwargs, torch.Tensor, written))


def _kernel(op: Any, usual: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Every thread gets this kernel, so it looks for a mode that wants it."""
    modes = [mode for mode in _get_current_dispatch_mode_stack() if op in getattr(mode, "_whole_ops", ())]
    if not modes:
        return usual.call_boxed(keys, *args, **kwargs)
    if not op._schema.is_mutable:
        return _transforms.with_autograd(op, functools.partial(_describe, modes[-1].vm, op), keys, *args, **kwargs)
    if not _transforms.is_tracked(leaves((args, kwargs), torch.Tensor)):
        return _transforms.below_autograd(op, keys, args, kwargs)
    target, *rest = args
    return target.copy_(_aten.functional_form(op)(target.clone(), *rest, **kwargs))


@contextlib.contextmanager
def kept_whole(op: Any) -> Iterator[None]:
    with _lock:
        if not _users[op]:
            kernel = functools.partial(_kernel, op, torch.library.get_kernel(op, "AutogradCPU"))
            _libraries[op] = torch.library.Library("aten", "IMPL")
            _libraries[op].impl(op, kernel, "AutogradCPU", with_keyset=True)
        _users[op] += 1
    try:
        yield
    finally:
        with _lock:
            _users[op] -= 1
            if not _users[op]:
                _libraries.pop(op)._destroy()
