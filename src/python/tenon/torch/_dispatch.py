"""tenon.torch.dispatch."""

import collections
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tenon
from tenon import dtypes
from tenon._recipes import as_returned, leaves, map_leaves
from tenon.torch import _aten, _keys, _layouts, _values, _whole_ops
from tenon.torch._registering import is_registered
from tenon.torch._values import full_name

_DTYPES = set(map(dtypes.to_torch, dtypes.NAMES))
_META = torch.device("meta")
_TRANSFORMER_FAST_PATH = ("_native_multi_head_attention", "_nested_tensor_from_mask", "_transformer_encoder_layer")


class MissingOpError(NotImplementedError):
    """Tenon cannot compute a call that PyTorch made under `dispatch`."""

    __module__ = "tenon.torch"


def _obstacle(tensors: Sequence[torch.Tensor], kwargs: dict[str, Any]) -> str | None:
    """What a call involves that Tenon does not have."""
    places = [(x.device, x.layout, x.dtype) for x in tensors]
    for device, layout, dtype in [*places, (kwargs.get("device"), kwargs.get("layout"), kwargs.get("dtype"))]:
        if device is not None and device.type != "cpu":
            return f"the device '{device}'"
        if layout not in (None, torch.strided):
            return f"the layout {layout}"
        if dtype is not None and dtype not in _DTYPES:
            return f"the dtype {dtype}"
    return "nested tensors" if any(x.is_nested for x in tensors) else None


def _is_meta(tensors: Sequence[torch.Tensor], kwargs: dict[str, Any]) -> bool:
    return any(x.is_meta for x in tensors) or kwargs.get("device") == _META


def _is_lazy(tensor: torch.Tensor) -> bool:
    return tensor.is_conj() or tensor.is_neg()


class dispatch(TorchDispatchMode):
    """While this context lasts, the VM's registry computes the ATen calls of this thread.

    A call that it cannot compute raises MissingOpError, or with `fallback=True` is left to PyTorch. `calls` and
    `fallbacks` count each kind, by names such as "aten::add.Tensor".
    """

    __module__ = "tenon.torch"

    def __init__(self, vm: tenon.VM, *, fallback: bool = False) -> None:
        if not isinstance(vm, tenon.VM):
            raise TypeError(f"dispatch needs a tenon.VM, not a {type(vm).__name__}")
        super().__init__()
        self.vm = vm
        self.fallback = fallback
        self.calls: collections.Counter[str] = collections.Counter()
        self.fallbacks: collections.Counter[str] = collections.Counter()
        self._functions: dict[str, tenon.Object | None] = {}
        self._whole_ops: set[Any] = set()
        self._being_split: list[Any] = []
        self._exits: list[contextlib.ExitStack] = []
        self._default_dtype: torch.dtype | None = None

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._functions.clear()
            self._whole_ops = _whole_ops.wanted(self.vm)
            for op in self._whole_ops:
                stack.enter_context(_whole_ops.kept_whole(op))
            self._default_dtype = None
            stack.callback(self.vm._function("tn.set_default_dtype"), self.vm._function("tn.get_default_dtype")())
            super().__enter__()
            self._exits.append(stack.pop_all())
        return self

    def __exit__(self, *exception: Any) -> None:
        with self._exits.pop():
            super().__exit__(*exception)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # the subclass goes first, and its calls on plain tensors come back here
        if op is torch.ops.aten.resize_.default:
            return self._resize(*args, **kwargs)
        if _aten.computes_nothing(op) or is_registered(op):
            return op(*args, **kwargs)
        if _aten.is_composite(op) and op not in self._whole_ops:
            return self._within(op._op_dk, torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        tensors, name = leaves((args, kwargs), torch.Tensor), full_name(op._schema)
        if _is_meta(tensors, kwargs):
            return op(*args, **kwargs)
        if obstacle := _obstacle(tensors, kwargs):
            return self._fall_back(op, args, kwargs, obstacle)
        if _aten.is_out(op) and _aten.functional_form(op):
            return self._write_out(op, args, kwargs)
        if function := self._find(name):
            self.calls[name] += 1
            return self._compute(function, op, tensors, args, kwargs)
        if op not in self._being_split and (split := _aten.decomposition(op)):
            return self._split(op, split, args, kwargs)
        if op not in self._being_split and (functional := _aten.functional_form(op)):
            return self._split(op, lambda *args, **kwargs: args[0].copy_(functional(*args, **kwargs)), args, kwargs)
        return self._fall_back(op, args, kwargs)

    def _find(self, name: str) -> tenon.Object | None:
        if not self._functions.get(name):
            self._functions[name] = self.vm._function("tn.find_op")(name)
        return self._functions[name]

    def _within(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """PyTorch turns a mode off while that handles a call. This turns it on for `f`."""
        super().__enter__()
        try:
            with _keys.turned_on(_keys.LAZY_VIEWS):
                return f(*args, **kwargs)
        finally:
            super().__exit__(None, None, None)

    def _split(self, op: Any, split: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._being_split.append(op)
        try:
            returned = self._within(split, *args, **kwargs)
        finally:
            self._being_split.pop()
        if returned is NotImplemented:
            return self._fall_back(op, args, kwargs)
        if op._opname.startswith("_foreach_") and op._opname.endswith("_"):
            torch.autograd.graph.increment_version(args[0])  # which it leaves to the ops that it calls
        if op._schema.is_mutable:
            return as_returned(
                _values.with_own_targets(op._schema, _values.as_list(op._schema, returned), args, kwargs)
            )
        results = map_leaves(lambda x: self._read(x, True) if isinstance(x, torch.Tensor) else x, returned)
        return _layouts.like_pytorch(self.vm, op, args, kwargs, results)

    def _fall_back(self, op: Any, args: Any, kwargs: Any, obstacle: str | None = None) -> Any:
        name = full_name(op._schema)
        if not self.fallback:
            reason = f"Tenon cannot compute {name} with {obstacle}" if obstacle else f"Tenon has no op {name}"
            advice = "do without that" if obstacle else "define it in Lua"
            if op._opname.startswith(_TRANSFORMER_FAST_PATH):
                advice = "turn off the fused path that calls it with torch.backends.mha.set_fastpath_enabled(False)"
            if self._being_split and self._being_split[0] is not op:
                reason += f", which {full_name(self._being_split[0]._schema)} needs"
            raise MissingOpError(f"{reason}; {advice}, or leave it to PyTorch with dispatch(vm, fallback=True)")
        self.fallbacks[name] += 1
        with _keys.turned_on(_keys.LAZY_VIEWS):
            return op(*args, **kwargs)

    def _resolved(self, values: tenon.Tensor, like: torch.Tensor) -> tenon.Tensor:
        """Applies the conjugation and the negation that `like` only notes. Doing so twice undoes it."""
        if like.is_conj():
            values = self.vm._function("tn.conj_physical")(values)
        return self.vm._function("tn.neg")(values) if like.is_neg() else values

    def _read(self, tensor: torch.Tensor, is_writable: bool) -> tenon.Tensor:
        if tensor._is_zerotensor():
            zeros: tenon.Tensor = self.vm._function("tn.zeros")(tuple(tensor.shape), dtype=tensor.dtype)
            return zeros
        return self._resolved(_values.share(tensor, is_writable), tensor)

    def _follow_settings(self, op: Any, kwargs: dict[str, Any]) -> None:
        if self._default_dtype is not torch.get_default_dtype():
            self._default_dtype = torch.get_default_dtype()
            self.vm._function("tn.set_default_dtype")(self._default_dtype)
        if torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op._opname:
            seed = torch.empty((), dtype=torch.int64).random_(generator=kwargs.get("generator"))
            self.vm._function("tn.manual_seed")(int(seed))

    def _compute(self, function: tenon.Object, op: Any, tensors: list[torch.Tensor], args: Any, kwargs: Any) -> Any:
        self._follow_settings(op, kwargs)
        schema, writable = op._schema, _aten.writable_positions(op, args, kwargs)
        shared = [self._read(tensor, i in writable) for i, tensor in enumerate(tensors)]
        settings = kwargs | {"generator": None} if "generator" in kwargs else kwargs
        lua_args, lua_kwargs = _values.for_tenon(args, settings, shared)
        returned = function(*lua_args, **lua_kwargs)
        if schema.is_mutable:
            for i in _values.written_positions(schema, args, kwargs):
                if _is_lazy(tensors[i]):
                    self.vm._function("tn.copy_")(
                        _values.share(tensors[i], True), self._resolved(shared[i], tensors[i])
                    )
            returned = as_returned(_values.with_own_targets(schema, _values.as_list(schema, returned), args, kwargs))
        return _layouts.like_pytorch(self.vm, op, args, kwargs, returned)

    def _write_out(self, op: Any, args: Any, kwargs: Any) -> Any:
        """An out op resizes its targets, which only PyTorch can do, so the results come first."""
        functional, inputs = _aten.functional_form(op), dict(kwargs)
        targets = [inputs.pop(parameter.name) for parameter in op._schema.arguments if parameter.is_out]
        takes_dtype = any(
            parameter.name == "dtype" and parameter.kwarg_only for parameter in functional._schema.arguments
        )
        if takes_dtype and inputs.get("dtype") is None and not op._opname.startswith("linalg_"):
            inputs["dtype"] = targets[0].dtype
        results = leaves(self._within(functional, *args, **inputs), torch.Tensor)
        pairs = list(zip(leaves(targets, torch.Tensor), results, strict=True))
        for target, result in pairs:
            if not torch.can_cast(result.dtype, target.dtype):
                raise RuntimeError(
                    f"{full_name(op._schema)} gives {result.dtype}, which cannot be cast to {target.dtype}"
                )
        for target, result in pairs:
            if target.shape != result.shape:
                self._resize(target, result.shape)
            self._within(target.copy_, result)
        return as_returned(targets[: len(op._schema.returns)])

    def _resize(self, tensor: torch.Tensor, shape: Sequence[int], **options: Any) -> torch.Tensor:
        """PyTorch cannot grow memory of Tenon's, so a tensor that outgrows that moves to memory of PyTorch's."""
        if tensor.is_cpu and tensor.layout == torch.strided and not tensor.untyped_storage().resizable():
            storage = tensor.untyped_storage()
            if (tensor.storage_offset() + torch.Size(shape).numel()) * tensor.itemsize > storage.nbytes():
                self._refuse_views(storage)
                tensor.set_(storage.clone(), tensor.storage_offset(), tensor.shape, tensor.stride())  # type: ignore[call-overload]
        return tensor.resize_(shape, **options)

    def _refuse_views(self, storage: torch.UntypedStorage) -> None:
        def has_views() -> bool:
            return torch._C._storage_Use_Count(storage._cdata) > 2  # beside the tensor, and `storage` itself

        if has_views():
            self.vm.collect()  # the VM may hold some that it has finished with
        if has_views():
            raise RuntimeError(
                "resize_ would move a result of Tenon's, and leave its views behind; resize a clone, or drop the views"
            )
