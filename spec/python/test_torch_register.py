from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import tenon

spec = torch.ops.spec
NAMES = "swiglu swiglu_ scale affine products largest turned frozen twice rows running step noisy count scribble"


@pytest.fixture(scope="module", autouse=True)
def library():
    with tenon.VM() as vm:
        vm.load(Path(__file__).with_name("framework_ops.lua"))
        for name in NAMES.split():
            tenon.torch.register(getattr(vm.ops.spec, name))
        yield vm.ops.spec


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)), requires_grad=True)


def swiglu(gate, up):
    return gate * gate.sigmoid() * up


def changed_by(write):
    def changed(x, *rest):
        x = x.clone()
        write(x, *rest)
        return x

    return changed


# For each, a call of the op, the same in PyTorch, and the arguments' shapes.
FUNCTIONS = {
    "broadcast": (lambda a, b: spec.swiglu(a, b), swiglu, [(2, 3), (3,)]),
    "same tensor twice": (lambda a: spec.swiglu(a, a), lambda a: swiglu(a, a), [(3,)]),
    "tensor overload": (lambda a, b: spec.scale(a, b), lambda a, b: a * a * b, [(2,), ()]),
    "scalar overload": (lambda a: spec.scale(a), lambda a: a * a * 2, [(2,)]),
    "keywords": (
        lambda a, b: spec.affine(a, None, [0], bias=b, mode="cos"),
        lambda a, b: a.cos().flip(0) + b,
        [(2, 2), (2,)],
    ),
    "lists": (lambda a, b, c: tuple(spec.products([a, b], c)), lambda a, b, c: (a * b * c, b.exp()), [(2,), (1,), ()]),
    "indices": (lambda a: spec.largest(a, 1)[0], lambda a: (a * a).amax(1), [(2, 3)]),
    "negative strides": (lambda a: spec.turned(a), lambda a: (a * a).flip(0).t(), [(2, 3)]),
    "one result twice": (lambda a: spec.twice(a), lambda a: (a.sin(), a.sin()), [(2,)]),
    "own rule": (lambda a: spec.running(a * a), lambda a: (a * a).cumsum(0), [(3,)]),
    "in place": (changed_by(lambda a, b: spec.swiglu_(a, b)), swiglu, [(3,), (3,)]),
    "writes": (changed_by(lambda a, b: spec.step(a, b, 0.5)), lambda a, b: a - a * b * 0.5, [(3,), (3,)]),
}


@pytest.mark.parametrize("case", FUNCTIONS)
def test_values_and_two_derivatives_in_both_modes(case):
    f, reference, shapes = FUNCTIONS[case]
    args = [randn(*shape) for shape in shapes]
    assert_close(f(*args), reference(*args))
    with torch.no_grad():
        assert_close(f(*args), reference(*args))
    assert torch.autograd.gradcheck(f, args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, args, check_fwd_over_rev=True)


@pytest.mark.parametrize("case", FUNCTIONS)
def test_torch_func(case):
    f, reference, shapes = FUNCTIONS[case]
    args = [randn(*shape).detach() for shape in shapes]
    batch, in_dims = [randn(*shapes[0], 4).detach(), *args[1:]], (-1, *[None] * len(args[1:]))

    def transformed(g):
        def loss(*xs):
            return sum(y.square().sum() for y in torch.utils._pytree.tree_leaves(g(*xs)))

        vmap, grad, jacfwd = torch.func.vmap, torch.func.grad, torch.func.jacfwd
        return [
            vmap(g, in_dims)(*batch),
            vmap(grad(loss), in_dims)(*batch),
            grad(lambda *xs: vmap(loss, in_dims)(*xs).sum())(*batch),
            torch.func.hessian(loss)(*args),
            jacfwd(jacfwd(loss))(*args),
        ]

    assert_close(transformed(f), transformed(reference))


def test_complex_gradients():
    args = [randn(2, dtype=torch.complex128), randn(1, dtype=torch.complex128)]
    assert torch.autograd.gradcheck(lambda a, b: spec.scale(a.conj(), b), args, check_forward_ad=True)
    assert_close(spec.scale(args[0], 2j), args[0] * args[0] * 2j)


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("swiglu.default", (randn(3, 2).t().detach().requires_grad_(), randn(3)), {}),
        ("scale.Scalar", (randn(0, 2), 1.5), {}),
        ("affine.default", (randn(2, 3), None, [1]), {"bias": randn(3), "dtype": torch.float32}),
        ("products.default", ([randn(2), randn(3, 1)], randn()), {}),
        ("largest.default", (randn(2, 3), 0), {}),
        ("turned.default", (randn(2, 3),), {}),
        ("twice.default", (randn(2),), {}),
        ("running.default", (randn(3),), {}),
        ("rows.default", (randn(3), 2), {}),
        ("step.default", (randn(3).detach(), randn(1).detach(), 0.5), {}),
        ("swiglu_.default", (randn(3).detach(), randn(1).detach()), {}),
    ],
)
def test_opcheck(name, args, kwargs):
    packet, overload = name.split(".")
    outcomes = torch.library.opcheck(getattr(getattr(spec, packet), overload), args, kwargs)
    assert list(outcomes.values()) == ["SUCCESS"] * 4


def test_compile_follows_changing_shapes():
    def model(x, total):
        y = spec.rows(spec.swiglu(x, x + 1), x.size(0))
        spec.step(total, y.detach().sum(), 0.25)
        return y

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for size in 2, 3:
        outcomes = []
        for f in model, compiled:
            x, total = randn(size), torch.ones(2, dtype=torch.float64)
            y = f(x, total)
            outcomes.append((y, total, torch.autograd.grad(y.sum(), x)))
        assert_close(*outcomes)


def test_a_write_is_made_in_place_and_counted():
    x = torch.ones(2, 2)
    column, version = x[:, 1], x._version
    assert spec.swiglu_(column, torch.zeros(2)) is column
    assert x.tolist() == [[1, 0], [1, 0]]
    assert x._version > version
    with pytest.raises(RuntimeError, match="leaf"):
        spec.step(randn(2), randn(2), 0.5)


def test_an_out_form_is_registered_by_itself_and_stays(vm):
    vm.run('tn.Library("outs"):op("f(Tensor x) -> Tensor", tn.neg)')
    for op in (vm.ops.outs.f.out, vm.ops.outs.f):
        tenon.torch.register(op)
    for out in (torch.zeros(2, 2)[:, 0], torch.empty(0)):
        assert torch.ops.outs.f(torch.ones(2), out=out) is out
        assert out.tolist() == [-1, -1] and out._version > 0


def test_a_target_that_is_replaced_is_an_error(vm):
    vm.run("""tn.Library("swaps"):op("f(Tensor x) -> Tensor", tn.neg, { inplace = { arg = "x", replace = true } })""")
    with pytest.raises(tenon.LuaError, match="would change the shape, strides or memory"):
        tenon.torch.register(vm.ops.swaps.f_)(torch.ones(2))


def test_a_random_op_follows_the_generator_that_it_is_given(vm):
    vm.run("""tn.Library("draws"):op("f(int n, Generator? generator=None) -> Tensor", function(n, generator)
      return tn.rand({ n }, { generator = generator })
    end)""")
    f, generator = tenon.torch.register(vm.ops.draws.f), torch.Generator().manual_seed(1)
    first, second = f(3, generator), f(3, generator)
    assert first.tolist() == f(3, generator.manual_seed(1)).tolist() != second.tolist()


def test_an_undeclared_write_is_refused():
    x = torch.ones(2)
    with pytest.raises(tenon.LuaError, match="read-only"):
        spec.scribble(x)
    assert x.tolist() == [1, 1]


def test_results_that_are_read_only_in_lua_can_be_written():
    assert spec.frozen(torch.ones(2)).add_(1).tolist() == [2, 2]


def test_a_number_as_the_result():
    assert spec.count(randn(2, 3)) == 6


def test_meta_tensors():
    result = spec.turned(torch.empty(2, 3, device="meta"))
    assert (result.shape, result.device.type) == ((3, 2), "meta")


def test_a_random_op_has_no_wrong_gradient():
    y = spec.noisy(randn(3))
    with pytest.raises(tenon.LuaError, match="draws random numbers"):
        y.sum().backward()


def test_a_compiler_is_not_left_to_merge_random_calls():
    with pytest.raises(RuntimeError, match="draws random numbers"):
        torch.compile(lambda x: spec.noisy(x) - spec.noisy(x), backend="aot_eager")(torch.ones(2))


def test_refusals(library):
    with pytest.raises(ValueError, match="gives a view"):
        tenon.torch.register(library.first)
    with pytest.raises(ValueError, match="tenon.torch.dispatch"):
        tenon.torch.register(library.first.vm.ops.aten.add)
    with pytest.raises(TypeError, match="needs an op"):
        tenon.torch.register(torch.sin)
    with pytest.raises(tenon.LuaError, match="broadcast"):
        spec.swiglu(torch.ones(2), torch.ones(3))


def test_another_librarys_op_is_left_alone(vm):
    with torch.library._scoped_library("taken", "DEF") as theirs:
        theirs.define("f(Tensor x) -> Tensor")
        vm.run('tn.Library("taken"):op("f(Tensor x) -> Tensor", function(x) return x end)')
        with pytest.raises(ValueError, match="not Tenon's"):
            tenon.torch.register(vm.ops.taken.f)


def test_reloading_and_registering_again(vm, tmp_path):
    def load(vm, schema, body):
        path = tmp_path / "ops.lua"
        path.write_text(f'tn.Library("again"):op("{schema} -> Tensor", function(x, by) return {body} end)')
        vm.load(path)

    x = torch.tensor(3.0)
    load(vm, "f(Tensor x)", "x * 2")
    f = tenon.torch.register(vm.ops.again.f)
    assert tenon.torch.register(vm.ops.again.f) is f
    assert f(x) == 6

    load(vm, "f(Tensor x)", "x * x * x")
    assert (f(x), torch.func.grad(f)(x)) == (27, 27)

    with tenon.VM() as other:
        load(other, "f(Tensor x, int by)", "x * by")
        f = tenon.torch.register(other.ops.again.f)
        assert (f(x, 5), torch.func.grad(f)(x, 5)) == (15, 5)
    with pytest.raises(Exception, match="closed"):
        f(x, 5)
