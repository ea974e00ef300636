from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tenon


@pytest.fixture(scope="module")
def library():
    with tenon.VM(threads=2) as vm:
        vm.load(Path(__file__).with_name("framework_ops.lua"))
        yield vm.ops.spec


@pytest.fixture(scope="module")
def spec(library):
    names = ["swiglu", "scale", "affine", "products", "largest", "turned", "running", "noisy", "count"]
    return SimpleNamespace(**{name: tenon.jax.wrap(getattr(library, name)) for name in names})


def randn(*shape):
    return jnp.asarray(np.random.default_rng(sum(shape)).standard_normal(shape, np.float32))


def assert_close(got, wanted, tolerance=1e-5):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True)


def swiglu(gate, up):
    return gate * jax.nn.sigmoid(gate) * up


# For each, a call of an op, and the same in JAX. Both take a matrix and a row.
FUNCTIONS = {
    "broadcast": (lambda spec, a, b: spec.swiglu(a, b), swiglu),
    "keywords": (
        lambda spec, a, b: spec.affine(a, None, [0], bias=b, mode="cos", dtype=jnp.float32),
        lambda a, b: jnp.cos(a)[::-1] + b,
    ),
    "lists": (lambda spec, a, b: spec.products([a, b], 0.5), lambda a, b: [a * b * 0.5, jnp.exp(b)]),
    "own rule": (lambda spec, a, b: spec.running(a[0] * b), lambda a, b: jnp.cumsum(a[0] * b)),
}


@pytest.mark.parametrize("case", FUNCTIONS)
def test_transforms_and_their_nestings(spec, case):
    f, reference = FUNCTIONS[case]
    a, b, batch = randn(2, 3), randn(3), randn(2, 4, 3)

    def transformed(g):
        def loss(*xs):
            return sum((y * y).sum() for y in jax.tree.leaves(g(*xs)))

        return [
            g(a, b),
            jax.grad(loss, (0, 1))(a, b),
            jax.jvp(g, (a, b), (a + 1, b - 1)),
            jax.vmap(jax.grad(loss), (1, None))(batch, b),
            jax.grad(lambda b: jax.vmap(jax.jit(loss), (1, None))(batch, b).sum())(b),
            jax.hessian(loss, 1)(a, b),
            jax.jacrev(jax.grad(loss, 1), 1)(a, b),
        ]

    assert_close(jax.jit(lambda: transformed(lambda *xs: f(spec, *xs)))(), jax.jit(lambda: transformed(reference))())


def test_eager_calls(spec):
    x = randn(2, 3)
    assert_close(spec.turned(x), (x * x)[::-1].T)
    assert_close(spec.scale(np.asarray(x)), x * x * 2)
    assert_close(jax.vmap(jax.grad(spec.swiglu))(x[0], x[1]), jax.vmap(jax.grad(swiglu))(x[0], x[1]))


def test_a_linear_op_can_be_transposed(spec):
    (transposed,) = jax.linear_transpose(spec.running, jnp.zeros(3))(jnp.array([1.0, 2, 4]))
    assert transposed.tolist() == [7, 6, 4]


def test_complex_gradients_are_jaxs(spec):
    z, w = jnp.array([1 + 2j, 3 - 1j]), jnp.array([2 - 1j, 1j])
    assert_close(jax.vjp(spec.scale, z, w)[1](z + w), jax.vjp(lambda z, w: z * z * w, z, w)[1](z + w))


@pytest.mark.parametrize("dtype", ["bfloat16", "int8", "complex64", "int64", "float64", "complex128"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_dtypes_survive_a_compiled_call(spec, dtype, shape):
    with jax.enable_x64():
        x = jnp.full(shape, 2**20 + 1 if dtype.endswith(("t64", "128")) else 3, dtype)
        result = jax.jit(spec.scale)(x, x)
        assert result.dtype == dtype
        assert np.array_equal(result, np.asarray(x) * np.asarray(x) * np.asarray(x))


def test_nothing_is_narrowed_in_32_bit_mode(spec):
    with jax.enable_x64(False):
        for f in spec.largest, jax.jit(spec.largest, static_argnums=1):
            with pytest.raises(TypeError, match="would narrow int64"):
                f(randn(2, 3), 1)
        with pytest.raises(TypeError, match="would narrow int64"):
            spec.scale(np.array([2**40]))


def test_integer_results_beside_differentiable_ones(spec):
    with jax.enable_x64():
        x = jnp.array([[1.0, -3, 2]])

        def loss(x):
            values, indices = spec.largest(x, 1)
            return values.sum(), indices

        gradient, indices = jax.jit(jax.grad(loss, has_aux=True))(x)
        assert (gradient.tolist(), indices.tolist()) == ([[0, -6, 0]], [1])


def test_loops_and_threads_do_not_deadlock(spec, library):
    """The arrays are large enough for XLA to compute them on its own threads, while Python's use the same VM."""
    x = randn(600, 600)

    def looped(f):
        return jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: f(jnp.tanh(y @ x), x) + f(x, y), x))

    f, wanted = looped(spec.swiglu), np.asarray(looped(swiglu)(x))
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: library.scale(f(x), 1).numpy(), range(8)):
            np.testing.assert_allclose(result, wanted * wanted, 1e-2, 1e-2)


def test_refusals(spec, library):
    with pytest.raises(ValueError, match="writes to an argument"):
        tenon.jax.wrap(library.swiglu_)
    with pytest.raises(ValueError, match="writes to an argument"):
        tenon.jax.wrap(library.step)
    with pytest.raises(TypeError, match="out="):
        spec.scale(randn(2), out=randn(2))
    with pytest.raises(tenon.LuaError, match="only tensors"):
        spec.count(randn(2))
    with pytest.raises(tenon.LuaError, match="draws random numbers"):
        spec.noisy(randn(2))
    with pytest.raises(tenon.LuaError, match="broadcast"):
        jax.jit(spec.swiglu)(randn(2), randn(3))


def test_a_random_op_is_refused_before_it_is_compiled(vm):
    with pytest.raises(tenon.LuaError, match="draws random numbers"):
        jax.jit(tenon.jax.wrap(vm.ops.aten.rand_like)).lower(jnp.ones(2))
