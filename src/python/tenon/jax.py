"""Tenon's ops as JAX functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tenon import Op, Tensor, _importing, _native, _streams, dtypes
from tenon._recipes import Recipe, TensorType, as_returned, leaves, map_leaves, replace_leaves

__all__ = ["wrap"]

_call = Primitive("tenon_call")
_call.multiple_results = True


def wrap(op: Op) -> Callable[..., Any]:
    """Gives a function of JAX arrays that calls the op, and that `jit`, `grad`, `jvp` and `vmap` can transform.

    Arguments that are not arrays are constants.
    """
    if not isinstance(op, Op):
        raise TypeError(f"wrap needs an op, such as vm.ops.mine.f, not a {type(op).__name__}")
    if op._writes:
        raise ValueError(f"{op.name} writes to an argument, and JAX's arrays cannot change; wrap a form that does not")

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            raise TypeError(f"{op.name} cannot take out=, because JAX's arrays cannot change")
        args, kwargs = map_leaves(_as_argument, (args, kwargs))
        recipe = Recipe.of_call(op.vm, op.name, args, kwargs, jax.Array)
        arrays = leaves((args, kwargs), jax.Array)
        results = recipe.infer_results(_types_of(arrays))
        return as_returned(replace_leaves(results, Tensor, _call.bind(*arrays, recipe=recipe)))

    wrapped.__name__ = wrapped.__qualname__ = op.__name__
    wrapped.__doc__ = "\n".join(op.schemas)
    return wrapped


def _as_argument(value: Any) -> Any:
    if isinstance(value, jax.Array) or value is None or type(value) in (bool, int, float, complex, str):
        return value
    adapted = _importing.adapt(value)
    # A copy, because JAX computes later, and takes it that nobody changes an array meanwhile.
    if not isinstance(adapted, Tensor):
        return adapted
    if adapted.device != "cpu":
        return adapted.jax(copy=True)
    # As a NumPy array would, it goes wherever the other arguments are.
    return jnp.asarray(adapted.numpy(copy=True), dtypes.to_jax(adapted.dtype))


def _types_of(arrays: Sequence[Any]) -> list[TensorType]:
    return [(array.shape, dtypes.name_of(array.dtype)) for array in arrays]


@_call.def_impl
def _run(*arrays: Any, recipe: Recipe) -> list[Any]:
    arrays = tuple(map(jnp.asarray, arrays))
    homes = {device for array in arrays if array.committed for device in array.devices()}
    if len(homes) == 1:
        arrays = tuple(array if array.committed else jax.device_put(array, *homes) for array in arrays)
    return [result.jax() for result in recipe.run(arrays)]


@_call.def_abstract_eval
def _infer(*avals: Any, recipe: Recipe) -> list[Any]:
    results = recipe.infer(_types_of(avals))
    return [jax.core.ShapedArray(result.shape, dtypes.to_jax(result.dtype)) for result in results]


# A callback's thread does not see `with jax.enable_x64()`, so JAX would narrow what it gives. Results of 64 bits
# therefore travel as 32-bit words.


def _word_count(dtype: Any) -> int:
    return dtype.itemsize // 4 if dtype.name in ("int64", "uint64", "float64", "complex128") else 0


def _aval_in_words(aval: Any) -> Any:
    count = _word_count(aval.dtype)
    return jax.core.ShapedArray((*aval.shape, count), np.uint32) if count else aval


def _in_words(array: Any) -> Any:
    count = _word_count(array.dtype)
    return array.ravel().view(np.uint32).reshape(*array.shape, count) if count else array


def _from_words(words: Any, dtype: Any) -> Any:
    if _word_count(dtype) == 4:
        return jax.lax.complex(*(_from_words(half, np.dtype(np.float64)) for half in jnp.split(words, 2, axis=-1)))
    return jax.lax.bitcast_convert_type(words, dtype) if _word_count(dtype) else words


def _call_back(recipe: Recipe, *arrays: Any) -> list[Any]:
    """Runs on one of XLA's threads, so it must not wait for JAX, which rules out `jax.pure_callback`."""
    return [_in_words(result.numpy()) for result in recipe.run(arrays)]


def _lower(context: Any, *operands: Any, recipe: Recipe) -> Any:
    recipe.refuse_randomness(_types_of(context.avals_in))
    in_words = [_aval_in_words(aval) for aval in context.avals_out]
    words, _, _ = mlir.emit_python_callback(
        context.replace(avals_out=in_words),
        functools.partial(_call_back, recipe),
        None,
        operands,
        context.avals_in,
        in_words,
        has_side_effect=False,
        returns_token=False,
    )

    def decode(*results: Any) -> list[Any]:
        return [_from_words(result, aval.dtype) for result, aval in zip(results, context.avals_out, strict=True)]

    return mlir.lower_fun(decode, multiple_results=True)(context.replace(avals_in=in_words), *words)


def _call_back_on_cuda(recipe: Recipe, context: Any, targets: Sequence[Any], *arrays: Any) -> None:
    """Computes on XLA's own buffers, between the work that its stream has had and that which it will have."""

    def share(buffer: Any) -> Tensor:
        return _native.from_capsule(buffer.__dlpack__(max_version=(1, 1)), True, False, _streams.NONE)

    device = f"cuda:{[*arrays, *targets][0].__dlpack_device__()[1]}"
    _native.follow_stream(device, context.stream)
    try:
        for target, result in zip(targets, recipe.run([share(array)._share(True) for array in arrays]), strict=True):
            recipe.vm._function("tn.copy_")(share(target), result)
    finally:
        _native.lead_stream(device, context.stream)


def _lower_on_cuda(context: Any, *operands: Any, recipe: Recipe) -> Any:
    recipe.refuse_randomness(_types_of(context.avals_in))
    call = buffer_callback(functools.partial(_call_back_on_cuda, recipe), list(context.avals_out))
    return mlir.lower_fun(call, multiple_results=True)(context, *operands)


def _batch(arrays: Sequence[Any], dims: Sequence[int | None], *, recipe: Recipe) -> tuple[Any, list[int]]:
    results = _call.bind(*arrays, recipe=recipe.batched(dims))
    return results, [0] * len(results)


def _inexact_positions(arrays: Sequence[Any]) -> list[int]:
    return [i for i, array in enumerate(arrays) if jnp.issubdtype(array.dtype, jnp.inexact)]


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, recipe: Recipe) -> tuple[Any, list[Any]]:
    results = _call.bind(*primals, recipe=recipe)
    wrt = [i for i in _inexact_positions(primals) if not isinstance(tangents[i], ad.Zero)]
    of = _inexact_positions(results)
    changes = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if wrt and of:
        derivative = recipe.derivative("jvp", len(primals), wrt, of)
        for i, change in zip(of, _call.bind(*primals, *(tangents[i] for i in wrt), recipe=derivative), strict=True):
            changes[i] = change
    return results, changes


def _transpose(cotangents: Sequence[Any], *inputs: Any, recipe: Recipe) -> list[Any]:
    """The recipe is linear in its undefined inputs, so its transpose is its vjp at any point, such as zero."""
    linear = [i for i, value in enumerate(inputs) if ad.is_undefined_primal(value)]
    used = [i for i, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    gradients: list[Any] = [None] * len(inputs)
    if not used:
        return gradients
    *earlier, last = recipe.fields["steps"] or [{"kind": None}]
    if last["kind"] == "jvp" and linear == list(range(last["inputs"], len(inputs))):
        # Asking for the op's own vjp is quicker, and needs no rule for a second derivative.
        primals = list(inputs[: last["inputs"]])
        pullback = recipe.with_steps(earlier).derivative(
            "vjp", len(primals), last["wrt"], [last["of"][i] for i in used]
        )
    else:
        primals = [ad.zeros_like_aval(value.aval) if i in linear else value for i, value in enumerate(inputs)]
        pullback = recipe.derivative("vjp", len(primals), linear, used)
    # Tenon's complex gradients are PyTorch's, which are the conjugates of JAX's.
    results = _call.bind(*primals, *(jnp.conj(cotangents[i]) for i in used), recipe=pullback)
    for i, gradient in zip(linear, results, strict=True):
        gradients[i] = jnp.conj(gradient)
    return gradients


mlir.register_lowering(_call, _lower, cacheable=False)
mlir.register_lowering(_call, _lower_on_cuda, platform="cuda", cacheable=False)
batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
