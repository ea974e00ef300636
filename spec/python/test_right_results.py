"""Nothing is lost unseen between Python and Lua: not digits, state or writes."""

import contextlib
import math
import pickle

import numpy as np
import pytest
import torch

import tenon

GAIN = "tn.Library('mine'):op('gain(Tensor x) -> Tensor', function(x) return {} end)"


def copy_of(op):
    return pickle.loads(pickle.dumps(op))


def test_a_full_vm_can_let_go_of_what_fills_it():
    vm = tenon.VM(memory_limit=4 << 20)
    with pytest.raises(MemoryError):
        vm.run("while true do hoard = { hoard, tn.ones(1024) } end")
    with contextlib.suppress(MemoryError):
        vm.ops.aten.softmax(np.ones(2), 0)
    vm.run("hoard = nil")
    vm.collect()
    assert vm.ops.aten.softmax(np.ones(2), 0).tolist() == [0.5, 0.5]


def test_a_numpy_scalar_keeps_its_dtype_where_nothing_else_decides(vm):
    aten = vm.ops.aten
    assert aten.sqrt(np.float64(2)).item() == math.sqrt(2)
    assert aten.mul(np.arange(2), other=np.float64(0.1)).tolist() == [0, 0.1]
    assert aten.neg(np.int8(3)).dtype == "int8"
    assert aten.mul(np.ones(2, np.float32), np.float64(2)).dtype == "float32"
    assert aten.sum(np.ones((2, 3), np.int32), np.int64(1)).tolist() == [3, 3]
    assert aten.normal(np.float64(1), np.float64(0), [2]).tolist() == [1, 1]


def test_a_pickled_op_takes_the_globals_that_it_reads(vm):
    vm.run("settings = { gain = tn.tensor(2.0), act = tn.neg } unused = io.stdout")
    vm.run(GAIN.format("helper(x) * (SCALE or 1)"))
    vm.run("function helper(x) return settings.act(x) * settings.gain end SCALE = 5")
    first = copy_of(vm.ops.mine.gain)
    vm.run("SCALE = nil settings.gain:add_(1) settings.act = tn.ops.aten.abs.default")
    assert [op(np.ones(1)).item() for op in (first, copy_of(vm.ops.mine.gain))] == [-10, 3]


def test_a_pickled_op_takes_its_upvalues(vm):
    set_gain = vm.run(f"local gain = 1 {GAIN.format('x * gain')} return function(value) gain = value end")
    set_gain(7)
    assert copy_of(copy_of(vm.ops.mine.gain))(np.ones(1)).item() == 7


def test_a_pickled_op_takes_the_default_dtype(vm):
    vm.run("tn.set_default_dtype('float64')")
    assert copy_of(vm.ops.aten.div)(np.arange(2), 3).tolist() == [0, 1 / 3]


def test_state_that_cannot_travel_is_an_error(vm):
    vm.run("helper = tn.jit(tn.neg)")
    vm.run(GAIN.format("helper(x)"))
    with pytest.raises(pickle.UnpicklingError, match="the global helper"):
        copy_of(vm.ops.mine.gain)
    sandbox = tenon.VM(sandbox=True)
    sandbox.run(GAIN.format("x * (GAIN or 1)"))
    assert copy_of(sandbox.ops.mine.gain)(np.ones(1)).item() == 1
    sandbox.run("GAIN = 3")
    with pytest.raises(pickle.PicklingError, match="sandbox"):
        pickle.dumps(sandbox.ops.mine.gain)


def test_a_pickle_without_state_opens(vm):
    restore, (name, options, history, _) = vm.ops.aten.neg.__reduce__()
    assert restore(name, options, history)(1).item() == -1


@pytest.mark.parametrize(
    "body",
    [
        "x:mul_(10)",
        "x:set(0, 1)",
        "x[1]:zero_()",
        "tn.neg(x, { out = x })",
        "tn.jit(tn.neg_)(x)",
        "x:zero_() error('later')",
    ],
)
def test_backward_notices_a_write_by_a_lua_function(vm, body):
    x = torch.tensor([3.0, 4.0])
    loss = (torch.ones(2, requires_grad=True) * x).sum()
    with contextlib.suppress(tenon.LuaError):
        vm.run(f"return function(x) {body} end")(x[:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_write_counts_however_long_ago_the_memory_was_shared(vm):
    x, result = torch.ones(2), vm.ops.aten.ones([2])
    vm.run("return function(x) kept = x end")(x.detach())
    exported = result.torch()[:1]
    vm.run("return function(y) return kept + y end")(result)
    assert (x._version, exported._version) == (0, 0)
    vm.run("kept:zero_()")
    vm.ops.aten.zero_(result)
    assert (x._version, exported._version) == (1, 1)


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_a_write_under_a_constant_array_is_an_error(vm, framework):
    result = vm.ops.aten.ones([64])
    copied, shared = getattr(result, framework)(copy=True), getattr(result, framework)(copy=False)
    with pytest.raises(BufferError, match="copy=True"):
        vm.ops.aten.zero_(result)
    del shared
    assert vm.ops.aten.neg_(result) is result and np.asarray(copied).sum() == 64


def test_a_resize_does_not_leave_views_behind(vm):
    with tenon.torch.dispatch(vm):
        x = torch.ones(2) + 1
        view = x[:1]
        with pytest.raises(RuntimeError, match="views"):
            x.resize_(100)
        assert (view * 2).item() == 4
        del view
        assert x.resize_(100)[:2].tolist() == [2, 2]


def test_a_compiled_graph_follows_a_reload_that_changes_shapes(vm, tmp_path):
    def load(body):
        path = tmp_path / "ops.lua"
        path.write_text(f'tn.Library("reshaped"):op("f(Tensor x) -> Tensor", function(x) return {body} end)')
        vm.load(path)

    load("x * 2")
    f = tenon.torch.register(vm.ops.reshaped.f)
    count = torch.compile(lambda x: x * f(x).numel(), backend="aot_eager")
    assert count(torch.ones(1)).item() == 1
    load("x:rep(3)")
    assert count(torch.ones(1)).item() == 3


def test_a_pickled_fused_op_takes_its_state(vm):
    vm.run("""
      local cell = { weights = tn.ones(1):frozen() }
      tn.Library("mine"):op("f(Tensor x) -> Tensor", function(x) return x * cell.weights end, { fuse = true })
      function retrain() cell.weights = tn.full({ 1 }, 4.0) end
    """)
    vm.find("retrain")()
    assert copy_of(vm.ops.mine.f)(np.ones(1)).item() == 4
