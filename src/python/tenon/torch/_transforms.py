"""Autograd and vmap for any call that has a recipe. Both are calls of one op, tenon::run, which has both itself."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

import tenon
from tenon._recipes import Recipe, leaves, replace_leaves
from tenon.torch import _values

# A graph can hold only text, so it names a VM by a key.
_vms: weakref.WeakValueDictionary[str, tenon.VM] = weakref.WeakValueDictionary()


class Call:
    """A recipe, and the key by which tenon::run finds its VM."""

    def __init__(self, key: str, recipe: Recipe) -> None:
        self.key, self.recipe = key, recipe

    def run(self, recipe: Recipe, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Runs this call's recipe, or one made from it."""
        results: list[torch.Tensor] = torch.ops.tenon.run(tensors, self.key, recipe.text)
        return results


def name_vm(key: str, vm: tenon.VM) -> None:
    _vms[key] = vm


def _call_of(key: str, text: str) -> Call:
    if key not in _vms:
        raise RuntimeError(f"this graph calls {key} in Tenon; give that op to tenon.torch.register first")
    return Call(key, Recipe(_vms[key], text))


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _spread(values: Sequence[torch.Tensor], positions: Sequence[int], count: int) -> list[torch.Tensor | None]:
    by_position = dict(zip(positions, values, strict=True))
    return [by_position.get(position) for position in range(count)]


class TenonOp(_SingleLevelFunction):
    """Unlike torch.autograd.Function, this base can be applied by a kernel while torch.func is at work."""

    @staticmethod
    def forward(context: Any, call: Call, compute: Callable[[], list[torch.Tensor]], *tensors: torch.Tensor) -> Any:
        results = compute()
        context.call, context.result_count = call, len(results)
        context.inexact = [i for i, result in enumerate(results) if _is_inexact(result)]
        context.set_materialize_grads(False)
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        return tuple(results)

    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor | None) -> Any:
        call, tensors = context.call, context.saved_tensors
        of = [i for i in context.inexact if cotangents[i] is not None]
        wrt = [i for i, is_needed in enumerate(context.needs_input_grad[2:]) if is_needed and of]
        pullback = call.recipe.derivative("vjp", len(tensors), wrt, of)
        gradients = call.run(pullback, [*tensors, *(cotangents[i] for i in of)]) if wrt else []
        return None, None, *_spread(gradients, wrt, len(tensors))

    @staticmethod
    def jvp(context: Any, _call: None, _compute: None, *tangents: torch.Tensor | None) -> Any:
        call, wrt = context.call, [i for i, tangent in enumerate(tangents) if tangent is not None]
        with forward_ad._set_fwd_grad_enabled(True):  # for the sake of an outer jvp
            tensors = [forward_ad.unpack_dual(tensor).primal for tensor in context.saved_tensors]
            derivative = call.recipe.derivative("jvp", len(tensors), wrt, context.inexact)
            changes = call.run(derivative, [*tensors, *(tangents[i] for i in wrt)])
        return tuple(_spread(changes, context.inexact, context.result_count))


def is_tracked(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether autograd may be following any of them, in either mode."""
    return forward_ad._current_level >= 0 or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))


def below_autograd(op: Any, keys: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)


def with_autograd(op: Any, describe: Callable[..., Call], keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The Autograd kernel of an op that writes to nothing. `describe` takes the op's arguments."""
    tensors = leaves((args, kwargs), torch.Tensor)
    if not is_tracked(tensors):
        return below_autograd(op, keys, args, kwargs)
    returned = []
    tracks_backward, tracks_forward = torch.is_grad_enabled(), forward_ad._is_fwd_grad_enabled()

    def compute() -> list[torch.Tensor]:
        # A Function turns both modes off, but the outer transforms of torch.func need them.
        with torch.set_grad_enabled(tracks_backward), forward_ad._set_fwd_grad_enabled(tracks_forward):
            returned.append(below_autograd(op, keys, args, kwargs))
        return leaves(returned, torch.Tensor)

    with enable_single_level_autograd_function():
        results = TenonOp.apply(describe(*args, **kwargs), compute, *tensors)
    return replace_leaves(returned.pop(), torch.Tensor, results)


def _run(tensors: list[torch.Tensor], key: str, text: str) -> Any:
    recipe = _call_of(key, text).recipe
    shared = [_values.share(tensor) for tensor in tensors]
    return _values.row_major(recipe.run(shared, may_be_random=not recipe.fields["steps"]))


def _infer(tensors: list[torch.Tensor], key: str, text: str) -> Any:
    recipe, types = _call_of(key, text).recipe, _values.types_of(tensors)
    recipe.refuse_randomness(types)
    return _values.empty_results(recipe.infer(types), tensors[0].device)


def _batch(_info: Any, dims: Any, tensors: list[torch.Tensor], key: str, text: str) -> Any:
    call = _call_of(key, text)
    results = call.run(call.recipe.batched(dims[0]), tensors)
    return results, [0] * len(results)


# A CUDA graph captures one stream, and Tenon works on its own.
TAGS = [torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe]

_library = torch.library.Library("tenon", "FRAGMENT")
_library.define("run(Tensor[] tensors, str vm, str recipe) -> Tensor[]", tags=TAGS)
RUN = torch.ops.tenon.run.default
_library.impl("run", _run, "CPU")
_library.impl("run", _run, "CUDA")
_library.impl(
    "run", functools.partial(with_autograd, RUN, lambda _, key, text: _call_of(key, text)), "Autograd", with_keyset=True
)
torch.library.register_fake(RUN, _infer, lib=_library)
torch.library.register_vmap(RUN, _batch, lib=_library)
