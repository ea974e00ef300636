"""tenon.torch.register."""

from collections.abc import Sequence
from typing import Any

import torch

import tenon
from tenon import dtypes
from tenon._ops import layout_of
from tenon._recipes import Recipe, TensorType, as_returned, leaves, map_leaves, replace_leaves
from tenon.torch import _transforms, _values
from tenon.torch._transforms import Call
from tenon.torch._values import full_name


class _Overload:
    """An overload that PyTorch knows, with its kernels."""

    def __init__(self, vm: tenon.VM, schema: Any) -> None:
        self.schema = schema
        self.name = full_name(schema)
        self.promised: dict[tuple[str, tuple[TensorType, ...]], list[TensorType] | None] = {}  # to compilers
        self.bind(vm)
        namespace, _, packet = schema.name.partition("::")
        self.library = library = torch.library.Library(namespace, "FRAGMENT")
        library.define(str(schema).partition("::")[2], tags=_transforms.TAGS)
        self.op = op = getattr(getattr(getattr(torch.ops, namespace), packet), schema.overload_name or "default")
        library.impl(op, self.compute, "CompositeExplicitAutograd")
        torch.library.register_fake(op, self.infer, lib=library)
        library.impl(op, self.by_recipe, "FuncTorchBatchedDecomposition")
        if schema.is_mutable:
            library.impl(op, self.write_with_autograd, "Autograd", with_keyset=True)
            library.impl(op, self.write_with_versions, "ADInplaceOrView", with_keyset=True)
            library.impl(op, self.by_recipe, "Functionalize")
        else:
            library.impl(op, self.compute_with_autograd, "Autograd", with_keyset=True)

    def bind(self, vm: tenon.VM) -> None:
        self.vm, self.function = vm, vm.find(self.name)
        _transforms.name_vm(self.name, vm)
        vm._listeners.add(self)
        self.follow_reload()

    def result_types(self, text: str, types: Sequence[TensorType]) -> list[TensorType] | None:
        try:
            return [(result.shape, result.dtype) for result in Recipe(self.vm, text).infer(types)]
        except tenon.LuaError:
            return None

    def follow_reload(self) -> None:
        """A compiled graph holds the shapes and dtypes that the op had when it was traced."""
        if any(self.result_types(*call) != types for call, types in self.promised.items()):
            self.promised.clear()
            torch.compiler.reset()

    def describe(self, /, *args: Any, **kwargs: Any) -> Call:
        written = _values.written_positions(self.schema, args, kwargs)
        args, kwargs = map_leaves(_values.constant, (args, kwargs))
        return Call(self.name, Recipe.of_call(self.vm, self.name, args, kwargs, torch.Tensor, written))

    def deliver(self, results: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return as_returned(_values.with_own_targets(self.schema, results, args, kwargs))

    def compute(self, /, *args: Any, **kwargs: Any) -> Any:
        written = _values.written_positions(self.schema, args, kwargs) if self.schema.is_mutable else []
        tensors = leaves((args, kwargs), torch.Tensor)
        shared = [_share(tensor, i in written) for i, tensor in enumerate(tensors)]
        lua_args, lua_kwargs = _values.for_tenon(args, kwargs, shared)
        returned = self.function(*lua_args, **lua_kwargs)
        if not self.schema.is_mutable:
            return _values.row_major(returned)
        results = _values.as_list(self.schema, returned)
        delivered = _values.with_own_targets(self.schema, results, args, kwargs)
        for target, result in zip(delivered, results, strict=True):
            if isinstance(target, torch.Tensor):
                self.settle(target, result)
        return as_returned(_values.row_major(delivered))

    def settle(self, target: torch.Tensor, result: tenon.Tensor) -> None:
        """An op may resize or replace its target, and PyTorch's tensor does not follow by itself."""
        if layout_of(_values.share(target)) == layout_of(result):
            return
        if target.numel() > 0 or target.dtype != dtypes.to_torch(result.dtype):
            raise tenon.LuaError(
                f"{self.name} would change the shape, strides or memory of its target, which PyTorch cannot follow; "
                "use the op that gives a fresh result"
            )
        target.resize_(result.shape).copy_(result.torch())

    def infer(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors = leaves((args, kwargs), torch.Tensor)
        recipe, types = self.describe(*args, **kwargs).recipe, _values.types_of(tensors)
        recipe.refuse_randomness(types)
        results = recipe.infer_results(types)
        self.promised[recipe.text, tuple(types)] = [(x.shape, x.dtype) for x in leaves(results, tenon.Tensor)]
        device = tensors[0].device if tensors else torch.device("cpu")
        return self.deliver(_values.empty_results(results[: len(self.schema.returns)], device), args, kwargs)

    def compute_with_autograd(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _transforms.with_autograd(self.op, self.describe, keys, *args, **kwargs)

    def by_recipe(self, /, *args: Any, **kwargs: Any) -> Any:
        """The op as tenon::run and a `copy_` for each write, both of which every transform can follow."""
        call, tensors = self.describe(*args, **kwargs), leaves((args, kwargs), torch.Tensor)
        written = call.recipe.fields["written"]
        # The backward pass needs the values from before the write.
        values = call.run(call.recipe, [x.clone() if i in written else x for i, x in enumerate(tensors)])
        results = replace_leaves(call.recipe.infer_results(_values.types_of(tensors)), tenon.Tensor, values)
        count = len(self.schema.returns)
        for position, value in zip(written, results[count:], strict=True):
            tensors[position].copy_(value)
        return self.deliver(results[:count], args, kwargs)

    def write_with_autograd(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _transforms.is_tracked(leaves((args, kwargs), torch.Tensor)):
            return self.by_recipe(*args, **kwargs)
        return _transforms.below_autograd(self.op, keys, args, kwargs)

    def write_with_versions(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        tensors = leaves((args, kwargs), torch.Tensor)
        torch.autograd.graph.increment_version(tensors[i] for i in _values.written_positions(self.schema, args, kwargs))
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return self.op.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *args, **kwargs)


_registered: dict[str, _Overload] = {}


def is_registered(op: Any) -> bool:
    return op is _transforms.RUN or full_name(op._schema) in _registered


def _share(tensor: torch.Tensor, is_written: bool) -> tenon.Tensor:
    """The general way in raises the errors for other devices, and makes other layouts dense."""
    is_plain = (tensor.is_cpu or tensor.is_cuda) and tensor.layout == torch.strided
    return _values.share(tensor, is_written) if is_plain else tenon.from_dlpack(tensor)


def _schemas_of(op: tenon.Op) -> list[Any]:
    """An in-place form that Tenon derived is described with the op that it comes from."""
    texts = op.schemas
    if not texts and op.name.endswith("_"):
        originals = map(torch._C.parse_schema, tenon.Op(op.vm, op.name[:-1]).schemas)
        variants = (getattr(op, original.overload_name or "default", None) for original in originals)
        texts = [variant.schemas[0] for variant in variants if variant]
    # An out form that was registered by itself stays, for as long as it exists.
    for name in _registered:
        if name.startswith(f"{op.name}.") and op.vm._function("tn.find_op")(name):
            texts += op.vm.op(name).schemas
    return [torch._C.parse_schema(text) for text in texts]


def _check(schema: Any) -> None:
    name = full_name(schema)
    if schema.name.startswith("aten::"):
        raise ValueError(f"PyTorch has its own {schema.name}; run it on Tenon with tenon.torch.dispatch")
    known = {full_name(other) for other in torch._C._jit_get_schemas_for_operator(schema.name)}
    if name in known and name not in _registered:
        raise ValueError(f"PyTorch already has an op {name} that is not Tenon's; choose another name")
    if any(result.alias_info and not _values.is_written(result) for result in schema.returns):
        raise ValueError(f"{name} gives a view, which PyTorch cannot follow in a custom op; let it give a fresh tensor")


def register(op: tenon.Op) -> Any:
    """Makes the op, or the one overload that it names, an op of `torch.ops`, and gives that.

    It gets a fake kernel, autograd and vmap from Tenon's own transforms. Registering it again replaces it.
    """
    if not isinstance(op, tenon.Op):
        raise TypeError(f"register needs an op, such as vm.ops.mine.f, not a {type(op).__name__}")
    schemas = _schemas_of(op)
    for schema in schemas:
        _check(schema)
    packet_name, _, overload = op.name.partition(".")
    wanted = {full_name(schema): schema for schema in schemas}
    for name, old in list(_registered.items()):
        is_replaced = name == op.name if overload else old.schema.name == packet_name
        if is_replaced and str(old.schema) != str(wanted.get(name)):
            _registered.pop(name).library._destroy()
    for name, schema in wanted.items():
        if name in _registered:
            _registered[name].bind(op.vm)
        else:
            _registered[name] = _Overload(op.vm, schema)
    namespace, _, name = packet_name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), name)
    return getattr(packet, overload) if overload else packet
