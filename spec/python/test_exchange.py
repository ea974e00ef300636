"""The DLPack and buffer protocols, and each framework's traps."""

import array
import ctypes
import pickle
import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
import torch
from jax.experimental import sparse as jax_sparse

import tenon
from tenon import dtypes

READ_ONLY, COPIED = 1, 2


def header(capsule):
    """The 32-bit words of a versioned struct: 0 is its major version, and 6 its flags."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return (ctypes.c_uint32 * 20).from_address(address)


def read_only(values):
    values.flags.writeable = False
    return values


def test_the_protocol():
    tensor = tenon.from_dlpack(np.arange(3.0))
    assert tensor.__dlpack_device__() == (1, 0)
    assert '"dltensor"' in repr(tensor.__dlpack__()) and '"dltensor"' in repr(tensor.__dlpack__(max_version=(0, 8)))
    for copy, flags in [(None, 0), (False, 0), (True, COPIED)]:
        capsule = tensor.__dlpack__(max_version=(2, 0), dl_device=(1, 0), copy=copy)
        assert (header(capsule)[0], header(capsule)[6]) == (1, flags)
        assert (tenon.from_dlpack(capsule).address == tensor.address) == (not copy)
    with pytest.raises(BufferError, match="only to its own device or the CPU"):
        tensor.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream"):
        tensor.__dlpack__(stream=1)


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_a_capsule_is_consumed_once(max_version):
    capsule = np.arange(3).__dlpack__(max_version=max_version)
    tensor = tenon.from_dlpack(capsule)
    assert tensor.tolist() == [0, 1, 2] and tensor.is_read_only == (max_version is None)
    with pytest.raises(ValueError, match="at most once"):
        tenon.from_dlpack(capsule)


def test_a_refused_capsule_stays_whole():
    capsule = np.arange(3).__dlpack__(max_version=(1, 0))
    header(capsule)[0] = 2
    with pytest.raises(BufferError, match="version 2"):
        tenon.from_dlpack(capsule)
    header(capsule)[0] = 1
    assert tenon.from_dlpack(capsule).tolist() == [0, 1, 2]


def test_producers_old_and_new():
    values = np.arange(3.0)

    class Old:
        def __dlpack__(self, stream=None):
            return values.__dlpack__()

    class New:
        __dlpack__, __dlpack_device__ = values.__dlpack__, values.__dlpack_device__

    old, new = tenon.from_dlpack(Old()), tenon.from_dlpack(New(), copy=False)
    assert old.address == new.address == values.ctypes.data
    assert old.is_read_only and not new.is_read_only


@pytest.mark.parametrize("device", [3, 11])
def test_pinned_memory_is_shared(device):
    values = np.arange(3.0)

    class Pinned:
        __dlpack__ = values.__dlpack__

        def __dlpack_device__(self):
            return (device, 0)

    assert tenon.from_dlpack(Pinned()).address == values.ctypes.data


def test_a_gpu_tensor_is_told_what_to_do(vm):
    class OnGpu:
        def __dlpack_device__(self):
            return (10, 1)

        def __dlpack__(self, **options):
            pytest.fail("the device is to be checked first")

    with pytest.raises(BufferError, match=r"on ROCm device 1.*x\.cpu\(\)"):
        vm.ops.aten.neg(OnGpu())


def test_buffers(vm):
    doubles, raw, shorts = array.array("d", [1, 2]), bytearray(b"\1\2"), (ctypes.c_int16 * 2 * 2)((1, 2), (3, 4))
    for buffer in (doubles, raw, shorts):
        assert vm.ops.aten.mul_(buffer, 3) is buffer
    assert (list(doubles), list(raw), list(shorts[1])) == ([3, 6], [3, 6], [9, 12])
    assert tenon.from_dlpack(memoryview(b"abc")[::-2]).tolist() == [99, 97]
    assert tenon.from_dlpack(ctypes.c_float(1.5)).tolist() == 1.5
    with pytest.raises(BufferError, match="format '>i'"):
        tenon.from_dlpack((ctypes.c_int32.__ctype_be__ * 2)())


def test_read_only_memory_is_never_written(vm):
    for source in (read_only(np.ones(64, np.uint8)), b"\1" * 64, jnp.ones(64), tf.ones(64), tf.Variable(tf.ones(64))):
        with pytest.raises(tenon.LuaError, match="read-only"):
            vm.ops.aten.zero_(source)
        tensor = tenon.from_dlpack(source, copy=False)
        assert not tensor.numpy().flags.writeable and not np.from_dlpack(tensor).flags.writeable
        assert header(capsule := tensor.__dlpack__(max_version=(1, 0)))[6] == READ_ONLY and capsule
        for exported in (tensor.torch(), torch.from_dlpack(tensor), torch.from_dlpack(tensor.__dlpack__())):
            exported.zero_()
        jax.jit(lambda x: x - x, donate_argnums=0)(tensor.jax()).block_until_ready()
        tf.Variable(tensor.tensorflow()).assign_sub(tensor.tensorflow())
        assert tensor.tolist() == [1] * 64
        with pytest.raises(BufferError, match="read-only"):
            torch.from_dlpack(tensor, copy=False)
        with pytest.raises(BufferError, match="read-only"):
            tensor.__dlpack__(copy=False)


def test_pytorch_is_given_no_negative_strides():
    tensor = tenon.from_dlpack(np.arange(3)[::-1])
    for convert in (torch.from_dlpack, torch.as_tensor, lambda x: torch.from_dlpack(x.__dlpack__())):
        assert convert(tensor).tolist() == [2, 1, 0]
    with pytest.raises(BufferError, match="negative strides"):
        torch.from_dlpack(tensor, copy=False)


def test_unaligned_memory(vm):
    unaligned = np.zeros(17, np.uint8)[1:].view(np.float32)
    assert vm.ops.aten.add_(unaligned, 2).tolist() == [2] * 4
    tensor = tenon.from_dlpack(unaligned)
    for exported in (tensor.numpy(), tensor.torch(), tensor.jax(), tensor.tensorflow()):
        assert np.all(np.asarray(exported + exported) == 4)


def with_field():
    records = np.zeros(2, [("flag", "u1"), ("value", "f4")])
    records["value"] = [1, -2]
    return records["value"]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "make, expected",
    [
        (lambda: torch.tensor([1 + 2j]).conj(), [1 - 2j]),
        (lambda: torch.tensor([1 + 2j]).conj().imag, [-2]),
        (lambda: torch.eye(2).to_sparse(), [[1, 0], [0, 1]]),
        (lambda: torch.eye(2).to_sparse_csr(), [[1, 0], [0, 1]]),
        (lambda: tf.SparseTensor([[2], [0]], [5, 7], [3]), [7, 0, 5]),
        (lambda: jax_sparse.BCOO.fromdense(jnp.eye(2)), [[1, 0], [0, 1]]),
        (lambda: scipy.sparse.csr_array(np.eye(2)), [[1, 0], [0, 1]]),
        (lambda: np.array([1, 258], ">i4"), [1, 258]),
        (with_field, [1, -2]),
        (lambda: np.array([-8, 7], ml_dtypes.int4), [-8, 7]),
        (lambda: jnp.array([15, 1], jnp.uint4), [15, 1]),
    ],
)
def test_what_cannot_be_shared_is_a_copy_that_refuses_writes(vm, make, expected):
    assert tenon.from_dlpack(make()).tolist() == expected
    assert vm.ops.aten.mul_(tenon.from_dlpack(make(), copy=True), 1).tolist() == expected
    with pytest.raises(BufferError, match="copy=False"):
        tenon.from_dlpack(make(), copy=False)
    with pytest.raises(tenon.LuaError, match="read-only"):
        vm.ops.aten.zero_(make())


def test_autograd_is_not_written_behind_its_back(vm):
    weight, scale = torch.nn.Parameter(torch.ones(2)), torch.ones(2)
    assert tenon.from_dlpack(weight).address == weight.data_ptr()
    with pytest.raises(tenon.LuaError, match="read-only"):
        vm.ops.aten.add_(weight, 1)
    with torch.no_grad():
        assert vm.ops.aten.add_(weight, 1).tolist() == [2, 2]
    loss = (weight * scale).sum()
    vm.ops.aten.add_(scale, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert vm.ops.aten.add_(torch.ones(1), 1).tolist() == [2]


@pytest.mark.parametrize("target", ["Tensor(b!) b", "Tensor(b!)? b=None"])
def test_autograd_hears_of_writes_to_what_is_not_returned(vm, target):
    schema = f'f(Tensor a, Tensor(c!)[] c, int[] n=[1, 2], str s="x,y", *, {target}) -> ()'
    vm.run(f"""tn.Library("mine"):op('{schema}', function(a, c, _, _, b) c[1]:add_(b:add_(a)) end)""")
    a, b, c = (torch.ones(1) for _ in range(3))
    vm.ops.mine.f(a, [c], [1], "", b=b)
    assert [(x.item(), x._version) for x in (a, b, c)] == [(1, 0), (2, 1), (3, 1)]


def test_a_traced_array_is_told_where_to_go(vm):
    with pytest.raises(BufferError, match="tenon.torch.register"):
        torch.vmap(vm.ops.aten.neg)(torch.ones(2))
    with pytest.raises(BufferError, match="tenon.jax.wrap"):
        jax.jit(vm.ops.aten.neg)(1.0)


def test_tensorflows_sparse_gradients_are_made_dense():
    slices = tf.IndexedSlices(tf.ones((2, 1)), tf.constant([1, 1]), tf.constant([2, 1]))
    assert tenon.from_dlpack(slices).tolist() == [[0], [2]]
    with pytest.raises(BufferError, match="sparse"):
        tenon.from_dlpack(slices, copy=False)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64", "complex128"])
def test_jax_is_not_left_to_narrow(dtype):
    tensor = tenon.from_dlpack(np.array([2**40 + 5], dtype))
    with jax.enable_x64(False):
        for convert in (tenon.Tensor.jax, jnp.from_dlpack, jnp.asarray):
            with pytest.raises((TypeError, BufferError), match="would narrow.*jax_enable_x64"):
                convert(tensor)


@pytest.mark.parametrize(
    "make, error, message",
    [
        (lambda: np.array(["a"]), TypeError, "no dtype that matches str32"),
        (lambda: np.array([None]), TypeError, "no dtype that matches object"),
        (lambda: np.zeros(1, "M8[s]"), TypeError, "no dtype that matches datetime64"),
        (lambda: np.zeros(1, np.longdouble), TypeError, "no dtype that matches float128"),
        (lambda: np.zeros((1,) * 17), BufferError, "16 dims"),
        (lambda: np.ma.array([1, 2], mask=[0, 1]), TypeError, "mask"),
        (lambda: torch.empty(2, dtype=torch.int4), TypeError, "no dtype that matches int4"),
        (lambda: torch.empty(2, device="meta"), BufferError, "device 'meta'"),
        (lambda: jnp.zeros(1, jnp.float8_e3m4), TypeError, "no dtype that matches float8_e3m4"),
        (lambda: tf.constant(["a"]), TypeError, "no dtype that matches string"),
        (lambda: [1, 2], TypeError, "a list has neither"),
    ],
)
def test_what_has_no_match_is_named(make, error, message):
    with pytest.raises(error, match=message):
        tenon.from_dlpack(make())


def test_names_of_dtypes(monkeypatch):
    given = [np.float32, jnp.bfloat16, ml_dtypes.float8_e5m2, torch.half, tf.int8, "double", bool]
    assert " ".join(map(dtypes.name_of, given)) == "float32 bfloat16 float8_e5m2 float16 int8 float64 bool"
    for unknown in (torch.complex32, tf.string, np.dtype("S3"), "float31", None):
        with pytest.raises(TypeError, match="no dtype that matches|not a dtype"):
            dtypes.name_of(unknown)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(TypeError, match="install ml_dtypes"):
        dtypes.to_numpy("bfloat16")


def test_a_meta_tensor_has_no_way_out(vm):
    tensor = vm.ops.aten.zeros(2, device="meta")
    assert (tensor.device, tensor.shape) == ("meta", (2,))
    for export in (tensor.numpy, tensor.torch, tensor.jax, tensor.tensorflow, tensor.__dlpack__):
        with pytest.raises(BufferError, match="no elements"):
            export()


def test_tensors_as_python_values():
    values = np.array([[2**64 - 1, 1], [2, 3]], np.uint64)
    for source in (values, values.T, values[0, 0, ...], values[:, :0], np.array([1j]), np.array([True])):
        tensor = tenon.from_dlpack(source)
        for same in (tensor, pickle.loads(pickle.dumps(tensor))):
            assert (same.tolist(), same.shape, same.dtype) == (source.tolist(), source.shape, source.dtype.name)
    assert float(tenon.from_dlpack(np.full((1, 1), 2.5))) == 2.5 and not tenon.from_dlpack(np.zeros(1))
    assert np.shares_memory(np.asarray(tenon.from_dlpack(values)), values)
    with pytest.raises(ValueError, match="one element"):
        bool(tenon.from_dlpack(values))
