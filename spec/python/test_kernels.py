"""An op whose body is a Lua kernel, with no rule written, inside PyTorch and JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tenon

SOURCE = """
local tn = require("tenon")

local recur = tn.kernel(function(x, gain, y, leak)
  for row in tn.parallel(#x) do
    local state = 0
    for i = 0, x:size(1) - 1 do
      state = math.sin(leak * state + gain:get(row) * x:get(row, i))
      y:set(row, i, state)
    end
  end
end)

tn.Library("looped"):op("recurrence(Tensor x, Tensor gain, float leak=0.5) -> Tensor", function(x, gain, leak)
  local y = x:empty_like()
  recur(x, gain, y, leak)
  return y
end)
"""


@pytest.fixture(scope="module")
def op(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "looped.lua"
    path.write_text(SOURCE)
    with tenon.VM() as vm:
        vm.load(path)
        tenon.torch.register(vm.ops.looped.recurrence)
        yield vm.ops.looped.recurrence


def unrolled(library, x, gain, leak=0.5):
    states = [0]
    for i in range(x.shape[1]):
        states.append(library.sin(leak * states[-1] + gain * x[:, i]))
    return library.stack(states[1:], 1)


def test_pytorch_differentiates_it_twice_in_both_modes(op):
    f = torch.ops.looped.recurrence
    args = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 3), (2,)]]
    assert_close(f(*args, 0.8), unrolled(torch, *args, 0.8))
    assert torch.autograd.gradcheck(f, args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, args, check_fwd_over_rev=True)


def test_pytorch_maps_and_compiles_it(op):
    x, gain = torch.randn(4, 2, 3), torch.randn(2)

    def transformed(f):
        def loss(a, b):
            return f(a, b).square().sum()

        a = x[0].clone().requires_grad_()
        torch.compile(loss, backend="aot_eager", fullgraph=True)(a, gain).backward()
        return torch.vmap(torch.func.grad(loss, argnums=(0, 1)), in_dims=(0, None))(x, gain), a.grad

    assert_close(transformed(torch.ops.looped.recurrence), transformed(lambda *args: unrolled(torch, *args)))


def test_jax_differentiates_maps_and_compiles_it(op):
    rng = np.random.default_rng(0)
    x, gain = (jnp.asarray(rng.standard_normal(shape, np.float32)) for shape in [(4, 2, 3), (2,)])

    def transformed(f):
        def loss(a, b):
            return jnp.square(f(a, b)).sum()

        gradients = jax.jit(jax.vmap(jax.grad(loss, (0, 1)), (0, None)))(x, gain)
        curvature = jax.grad(lambda b: jax.grad(loss, 1)(x[0], b).sum())(gain)
        return jax.jit(f)(x[0], gain), *gradients, curvature

    wanted = transformed(lambda *args: unrolled(jnp, *args))
    for got, expected in zip(transformed(tenon.jax.wrap(op)), wanted, strict=True):
        np.testing.assert_allclose(got, expected, 1e-4, 1e-5, strict=True)
