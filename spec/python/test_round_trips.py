"""Every dtype and layout, to each framework and from it. NumPy arrays stand for the values throughout."""

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch

import tenon
from tenon import dtypes

LAYOUTS = {
    "whole": lambda x: x,
    "0-d": lambda x: x[0, 0, ...],
    "(0,)": lambda x: x[:0, 0],
    "(0, 4)": lambda x: x[:0, :4],
    "(3, 0)": lambda x: x[:3, :0],
    "one row": lambda x: x[:1],
    "new dim": lambda x: x[:, None],
    "one column": lambda x: x[:, :1],
    "transposed": lambda x: x.T,
    "sliced": lambda x: x[::2, :5],
    "offset": lambda x: x.reshape(-1)[1:],
    "reversed": lambda x: x[::-1],
    "repeated": lambda x: np.broadcast_to(x[0], (3, 6)),
}
EMPTY = {"(0,)", "(0, 4)", "(3, 0)"}
ROW_MAJOR = {"whole", "0-d", "one row", "new dim"}
SHARED_WITH = {
    "numpy": set(LAYOUTS),
    "torch": set(LAYOUTS) - {"reversed", "repeated"},  # NumPy makes the second read-only
    "jax": ROW_MAJOR | {"transposed"},
    "tensorflow": ROW_MAJOR,
}


@pytest.fixture(autouse=True)
def with_64_bit_jax():
    with jax.enable_x64(True):
        yield


def sample(dtype):
    """24 values in aligned memory. The integers span their dtype, so 64-bit ones are far above 2^32."""
    rng, numpy_dtype = np.random.default_rng(0), dtypes.to_numpy(dtype)
    if "int" in dtype:
        limits = np.iinfo(numpy_dtype)
        values = rng.integers(limits.min, limits.max, 24, numpy_dtype, endpoint=True)
    elif "complex" in dtype:
        values = rng.normal(size=24) + 1j * rng.normal(size=24)
    else:
        values = rng.normal(size=24) > 0 if dtype == "bool" else rng.normal(size=24)
    memory = np.zeros(24 * numpy_dtype.itemsize + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :][: 24 * numpy_dtype.itemsize].view(numpy_dtype)
    aligned[:] = values.astype(numpy_dtype)
    return aligned.reshape(4, 6)


def torch_values(tensor):
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
    return flat.view(torch.uint8).numpy().view(dtypes.to_numpy(tensor.dtype)).reshape(tensor.shape)


VALUES = {
    "numpy": np.asarray,
    "torch": torch_values,
    "jax": np.asarray,
    "tensorflow": lambda tensor: np.asarray(tensor.numpy()),
}
ADDRESS = {
    "numpy": lambda array: array.ctypes.data,
    "torch": lambda array: array.data_ptr(),
    "jax": lambda array: array.unsafe_buffer_pointer(),
    "tensorflow": lambda array: np.asarray(memoryview(array)).ctypes.data,
}


def address(framework, array):
    if framework == "tensorflow" and array.dtype == tf.bfloat16:  # which has no buffer protocol
        array = tf.bitcast(array, tf.int16)
    return ADDRESS[framework](array)


def assert_same(got, expected):
    assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def has_dlpack(framework, dtype):
    return not (framework == "tensorflow" and dtype.startswith("float8"))


@pytest.mark.parametrize("dtype", dtypes.NAMES)
@pytest.mark.parametrize("framework", SHARED_WITH)
def test_from_tenon_and_back(framework, dtype):
    for layout, select in LAYOUTS.items():
        expected = select(sample(dtype))
        tensor = tenon.from_dlpack(expected, copy=False)
        export = getattr(tensor, framework)
        array = export()
        assert_same(VALUES[framework](array), expected)
        assert_same(tenon.from_dlpack(array).numpy(), expected)
        if layout in EMPTY:
            assert_same(VALUES[framework](export(copy=False)), expected)
        elif layout in SHARED_WITH[framework] and has_dlpack(framework, dtype):
            assert address(framework, array) == address(framework, export(copy=False)) == expected.ctypes.data, layout
            assert address(framework, export(copy=True)) != expected.ctypes.data, layout
        else:
            with pytest.raises(BufferError, match="copy=False"):
                export(copy=False)


def own_arrays(framework, dtype):
    """Arrays in the framework's own memory, each with its values."""
    values = sample(dtype)
    for layout, select in LAYOUTS.items():
        if framework == "numpy":
            yield select(values.copy()), select(values)
        elif framework == "jax":
            yield jax.numpy.array(select(values)), select(values)
        elif framework == "tensorflow":
            yield tf.constant(select(values).copy()), select(values)
        elif layout != "reversed":
            whole = torch.tensor(values.view(np.uint8)).view(dtypes.to_torch(dtype))
            yield whole[0].expand(3, 6) if layout == "repeated" else select(whole), select(values)


@pytest.mark.parametrize("dtype", dtypes.NAMES)
@pytest.mark.parametrize("framework", SHARED_WITH)
def test_through_lua_and_back(vm, framework, dtype):
    view_and_clone = vm.run("return function(x) return x, x:clone() end")
    for array, expected in own_arrays(framework, dtype):
        view, clone = view_and_clone(array)
        assert (view.dtype, view.shape) == (dtype, expected.shape)
        for tensor in (view, clone):
            assert_same(VALUES[framework](getattr(tensor, framework)()), expected)
        if expected.size > 0 and has_dlpack(framework, dtype):
            assert view.address == address(framework, array) != clone.address
            assert address(framework, getattr(clone, framework)()) == clone.address


@pytest.mark.parametrize("consumer", ["numpy", "torch", "jax"])
def test_a_frameworks_own_from_dlpack(consumer):
    from_dlpack = {"numpy": np.from_dlpack, "torch": torch.from_dlpack, "jax": jax.numpy.from_dlpack}[consumer]
    for layout, select in LAYOUTS.items():
        expected = select(sample("int64"))
        array = from_dlpack(tenon.from_dlpack(expected))
        assert_same(VALUES[consumer](array), expected)
        if layout not in EMPTY:
            assert (address(consumer, array) == expected.ctypes.data) == (layout in SHARED_WITH[consumer]), layout


@pytest.mark.parametrize("framework", SHARED_WITH)
def test_large_integers_are_computed_on_exactly(vm, framework):
    array = getattr(tenon.from_dlpack(np.array([2**40 + 5, -(2**62) - 1])), framework)()
    result = getattr(vm.ops.aten.add(array, 2**33), framework)()
    assert VALUES[framework](result).tolist() == [2**40 + 2**33 + 5, -(2**62) + 2**33 - 1]


@pytest.mark.parametrize("framework", SHARED_WITH)
def test_dtype_maps(vm, framework):
    for name in dtypes.NAMES:
        dtype = getattr(dtypes, f"to_{framework}")(name)
        made = vm.ops.aten.zeros(2, dtype=dtype)
        assert dtypes.name_of(dtype) == made.dtype == name
        assert getattr(made, framework)().dtype == dtype
