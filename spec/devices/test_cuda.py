"""Exchange with PyTorch, JAX and CuPy on a GPU. `make test-cuda` runs these."""

import gc
import os
import pickle

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import cupy
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import tenon
import tenon.jax
import tenon.torch

OPS = """
local lib = tn.Library("gpu")
local smooth = tn.kernel(function(x, y)
  for row in tn.parallel(#x) do
    local level = 0
    for i = 0, x:size(1) - 1 do
      level = level + 0.5 * (x:get(row, i) - level)
      y:set(row, i, level)
    end
  end
end)
lib:op("smooth(Tensor x) -> Tensor", function(x)
  local y = x:empty_like()
  smooth(x, y)
  return y
end)
lib:op("swish(Tensor x) -> Tensor", function(x) return x * x:sigmoid() end, { fuse = true })
"""

LARGE = 1 << 26
CYCLES = 200_000_000  # that a stream is kept busy for, so that a missing wait shows


@pytest.fixture(scope="module")
def vm():
    vm = tenon.VM()
    vm.run(OPS)
    return vm


def smoothing_matrix(n):
    return np.triu(0.5 ** (np.arange(n) - np.arange(n)[:, None] + 1.0)).astype(np.float32)


class OnlyInterface:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


class OnlyProtocol:
    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64])
def test_torch_shares_both_ways(dtype):
    x = torch.arange(12, device="cuda").to(dtype).reshape(3, 4).T[1:]
    tensor = tenon.from_dlpack(x, copy=False)
    assert (tensor.device, tensor.address, tensor.strides) == ("cuda:0", x.data_ptr(), x.stride())
    for back in (tensor.torch(copy=False), torch.from_dlpack(tensor)):
        assert back.data_ptr() == x.data_ptr() and torch.equal(back, x)


def test_jax_shares_both_ways(vm):
    x = jnp.arange(6.0).reshape(2, 3)
    tensor = tenon.from_dlpack(x, copy=False)
    assert (tensor.device, tensor.address, tensor.is_read_only) == ("cuda:0", x.unsafe_buffer_pointer(), True)
    result = vm.ops.aten.neg(x)
    assert result.jax(copy=False).unsafe_buffer_pointer() == result.address
    np.testing.assert_array_equal(result.jax(), -x)


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyInterface, OnlyProtocol])
def test_cupy_shares_both_ways(vm, wrap):
    x = cupy.arange(12, dtype=cupy.float32).reshape(3, 4)
    view = x[::-1, 1::2]
    tensor = tenon.from_dlpack(wrap(view), copy=False)
    assert (tensor.device, tensor.address, tensor.strides) == ("cuda:0", view.data.ptr, (-4, 2))
    vm.ops.aten.neg_(tensor)
    assert x[0].tolist() == [0, -1, 2, -3]
    result = vm.ops.aten.abs(x)
    for back in (cupy.asarray(result), cupy.from_dlpack(result)):
        assert back.data.ptr == result.address and back[0].tolist() == [0, 1, 2, 3]
    assert torch.as_tensor(OnlyInterface(result), device="cuda").data_ptr() == result.address


def test_the_interface_keeps_its_owner_and_its_read_only_mark(vm):
    x = cupy.ones(1 << 20, dtype=cupy.float32)
    tensor = tenon.from_dlpack(OnlyInterface(x, data=(x.data.ptr, True)))
    del x
    gc.collect()
    cupy.zeros(1 << 20, dtype=cupy.float32)
    assert vm.ops.aten.sum(tensor).item() == 1 << 20
    with pytest.raises(tenon.LuaError, match="read-only"):
        vm.ops.aten.neg_(tensor)
    assert tenon.from_dlpack(OnlyInterface(cupy.empty((0, 3)))).shape == (0, 3)


def test_the_interface_refuses_memory_that_is_not_the_devices():
    array = OnlyInterface(cupy.ones(3), data=(np.ones(3).ctypes.data, False))
    with pytest.raises(BufferError, match="CUDA"):
        tenon.from_dlpack(array)


def test_nothing_moves_to_the_cpu_unseen(vm):
    tensor = vm.ops.aten.ones([2], device=torch.device("cuda"))
    with pytest.raises(BufferError, match=r"cuda:0.*x\.cpu\(\)"):
        np.asarray(tensor)
    with pytest.raises(tenon.LuaError, match="different devices"):
        vm.ops.aten.add(tensor, np.ones(2))
    assert np.from_dlpack(tensor, device="cpu").tolist() == tensor.cpu().numpy().tolist() == [1, 1]
    restored = pickle.loads(pickle.dumps(tensor))
    assert (restored.device, restored.tolist()) == ("cuda:0", [1, 1])


def keep_tenon_busy():
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.cuda._sleep(CYCLES)


def test_torch_side_streams_are_followed_and_led(vm):
    x = torch.zeros(LARGE, device="cuda")
    vm.ops.aten.add_(vm.ops.aten.neg(x).torch(), 0).sum().item()  # compiling would hide a race
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(CYCLES)
        x.fill_(1)
        assert vm.ops.aten.neg(x).torch().max().item() == -1
        keep_tenon_busy()
        vm.ops.aten.add_(x, 1)
        assert x.min().item() == 2
        keep_tenon_busy()
        y = vm.ops.aten.neg(x)
        x.fill_(5)
        assert y.torch().min().item() == -2


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyInterface, OnlyProtocol])
def test_cupy_side_streams_are_followed_and_led(vm, wrap):
    x = cupy.zeros(LARGE, dtype=cupy.float32)
    vm.ops.aten.add_(x, 0).min().item()
    x.fill(0)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(CYCLES)
        x.fill(1)
        vm.ops.aten.add_(wrap(x), 1)
        assert x.min().item() == 2
        keep_tenon_busy()
        vm.ops.aten.add_(wrap(x), 1)
        assert x.min().item() == 3


def test_a_kernel_tells_autograd_of_its_write(vm):
    x = torch.ones(3, device="cuda", requires_grad=True)
    saved = torch.ones(3, device="cuda")
    loss = (x * saved).sum()
    vm.run("return tn.kernel(function(y) y:set(0, 5) end)")(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("prepare", [lambda f: f, torch.compile])
def test_registered_ops_take_cuda_tensors(vm, prepare):
    smooth, swish = tenon.torch.register(vm.ops.gpu.smooth), tenon.torch.register(vm.ops.gpu.swish)
    x = torch.randn(5, 7, device="cuda", requires_grad=True)
    matrix = torch.from_numpy(smoothing_matrix(7)).cuda()
    got, wanted = prepare(lambda x: swish(smooth(x)) * 2)(x), torch.nn.functional.silu(x @ matrix) * 2
    torch.testing.assert_close(got, wanted)
    torch.testing.assert_close(torch.autograd.grad(got.sum(), x), torch.autograd.grad(wanted.sum(), x))
    batch = torch.randn(2, 5, 7, device="cuda")
    torch.testing.assert_close(torch.vmap(smooth)(batch), batch @ matrix)


@pytest.mark.parametrize("prepare", [lambda f: f, jax.jit])
def test_wrapped_ops_take_cuda_arrays(vm, prepare):
    smooth, add = tenon.jax.wrap(vm.ops.gpu.smooth), tenon.jax.wrap(vm.ops.aten.add)
    x, matrix = np.random.default_rng(0).normal(size=(2, 5, 7)).astype(np.float32), smoothing_matrix(7)
    got = prepare(jax.vmap(lambda x: add(smooth(x), np.ones(7, np.float32))))(jnp.asarray(x))
    assert got.device.platform == "gpu"
    np.testing.assert_allclose(got, x @ matrix + 1, atol=1e-6)
    gradient = prepare(jax.grad(lambda x: smooth(x).sum()))(jnp.asarray(x[0]))
    np.testing.assert_allclose(gradient, np.ones((5, 7)) @ matrix.T, atol=1e-6)


def test_jit_computes_on_the_device(vm):
    vm.run(
        """tn.Library("gpu"):op("probe(Tensor x) -> Tensor", function(x)
          if x.device ~= "meta" then seen = x.device end
          return x + 1
        end)"""
    )
    jax.jit(tenon.jax.wrap(vm.ops.gpu.probe))(jnp.ones(3)).block_until_ready()
    assert vm.run("return seen") == "cuda:0"
