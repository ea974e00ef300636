"""Running chunks, loading libraries and calling ops."""

import copy
import fractions
import pickle
import subprocess
import warnings

import numpy as np
import pytest
import torch

import tenon

SCALE = 'tn.Library("mine"):op("scale(Tensor x, float by=2) -> Tensor", function(x, by) return x * by * %d end)'


@pytest.fixture
def library(tmp_path):
    path = tmp_path / "scale.lua"
    path.write_text(SCALE % 1)
    return path


def test_what_a_chunk_returns(vm):
    assert vm.run("") is None and vm.run("return 1") == 1
    assert vm.run("return 1.5, 'é', nil, true, {1, {a = 2}}") == (1.5, "é", None, True, [1, {"a": 2}])


def test_values_survive_a_round_trip(vm):
    echo = vm.run("return function(x) return x end")
    for value in (None, False, -(2**63), 0.1, 1j, "a\0\udcff", [1, [None, 2]], {"tag": "t", "value": 1}, {"k": [1]}):
        assert echo(value) == value and type(echo(value)) is type(value)
    given = (np.int8(3), np.float32(0.5), np.bool_(True), range(2), torch.Size([4]), fractions.Fraction(1, 4))
    assert repr(echo(given)) == "[3, 0.5, True, [0, 1], [4], 0.25]"


def test_bad_arguments(vm):
    ignore = vm.run("return function() end")
    cyclic, doubling = [], [0] * 100000
    cyclic.append(cyclic)
    for value, error, message in [
        (object(), TypeError, "cannot pass a"),
        ({1: 2}, TypeError, "keys must be strings"),
        ({"a\0b": 2}, TypeError, "keys must be strings"),
        (2**63, OverflowError, "int64"),
        (cyclic, ValueError, "contain themselves"),
        ([doubling] * 100000, ValueError, "more than 16777216 values"),
        (tenon.VM().run("return print"), tenon.LuaError, "one VM was given to another"),
    ]:
        with pytest.raises(error, match=message):
            ignore(np.ones(1), value)
    with pytest.raises(ValueError, match="zero byte"):
        vm.run("return 1\0")
    for make_blank in (tenon.Tensor, tenon.Object, lambda: object.__new__(tenon.Tensor)):
        with pytest.raises(TypeError):
            make_blank()
    with pytest.raises(ValueError, match="threads must be above 0"):
        tenon.VM(threads=0)


def test_functions_and_ops_are_values(vm):
    slope = vm.find("tn.grad")(vm.ops.aten.sin)
    assert slope(np.array(0.0)).item() == 1
    assert vm.run("return function(x, keywords) return x + keywords.self end")(1, self=2) == 3


def test_a_generator_advances(vm):
    generator = tenon.Generator(7)
    first = vm.ops.aten.rand([3], generator=generator).tolist()
    saved = pickle.loads(pickle.dumps(generator))
    second = vm.ops.aten.rand([3], generator=generator).tolist()
    assert first == vm.run("return tn.rand({3}, {generator = tn.Generator(7)})").tolist() != second
    assert vm.ops.aten.rand([3], generator=saved).tolist() == second


@pytest.mark.parametrize("seed", [0, -1, -(2**63), 2**63, 2**64 - 1, np.int8(-2), np.uint64(2**64 - 2)])
def test_a_generator_takes_the_seeds_that_pytorch_does(seed):
    generator = pickle.loads(pickle.dumps(tenon.Generator(seed, 2**64 - 1)))
    assert (generator.seed, generator.draws) == (torch.Generator().manual_seed(int(seed)).initial_seed(), 2**64 - 1)


def test_no_integer_is_narrowed():
    for wide in (2**64, -(2**63) - 1, 10**5000):
        with pytest.raises(OverflowError, match=r"seed must be from -2\*\*63 to 2\*\*64 - 1"):
            tenon.Generator(wide)
    for wide in (2**64, -1):
        with pytest.raises(OverflowError, match=r"draws must be from 0 to 2\*\*64 - 1"):
            tenon.Generator(0, wide)
    with pytest.raises(TypeError, match="'float'.*integer"):
        tenon.Generator(1.5)
    for name in ("memory_limit", "threads"):
        for wide in (2**63, float("inf")):
            with pytest.raises(OverflowError, match=f"{name} must be below"):
                tenon.VM(**{name: wide})


def test_pytorchs_options_are_arguments(vm):
    aten, image = vm.ops.aten, torch.ones(1, 2, 3, 4)
    wanted = image.clone(memory_format=torch.channels_last).stride()
    assert aten.clone(image, memory_format=torch.channels_last).strides == wanted
    for device in ("cpu:0", "meta"):
        assert aten.ones([1], device=torch.device(device), layout=torch.strided).device == torch.device(device).type
    with pytest.raises(tenon.LuaError, match="no device 'cuda:99'"):
        aten.ones([1], device=torch.device("cuda:99"))
    generator = torch.Generator().manual_seed(1)
    first, second = (aten.rand([3], generator=generator).tolist() for _ in range(2))
    assert first == aten.rand([3], generator=generator.manual_seed(1)).tolist() != second


def test_a_path_is_a_string(vm, tmp_path):
    vm.find("tn.save")(tmp_path / "x.npy", np.arange(2))
    assert np.load(tmp_path / "x.npy").tolist() == [0, 1]


def test_errors_carry_the_traceback(vm):
    with pytest.raises(tenon.LuaError) as raised:
        vm.run("local function inner() error('no') end\ninner()", name="model.lua")
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.message == "model.lua:1: no"
    assert error.traceback.splitlines() == ["model.lua:1: in function 'inner'", "model.lua:2: in main chunk"]
    assert "model.lua:2: in main chunk" in str(error)


def test_errors_do_not_point_into_the_package(vm):
    with pytest.raises(tenon.LuaError) as raised:
        vm.ops.aten.add_(np.ones(2), np.ones(3))
    assert raised.value.message.startswith("aten::add_: ") and raised.value.traceback == ""


def test_finding_ops(vm):
    x = np.array([1.0, 5.0])
    assert vm.ops.aten.add.Scalar(x, 1, alpha=2).tolist() == vm.op("aten::add")(x, 2).tolist() == [3, 7]
    assert [result.item() for result in vm.ops.aten.max(x, 0)] == [5, 1]
    assert vm.ops.aten.sin.schemas == ["aten::sin(Tensor self) -> Tensor"]
    assert "prepack" in dir(vm.ops.et_vk) and copy.deepcopy(vm.ops.aten.sin) is vm.ops.aten.sin
    with pytest.raises(AttributeError, match="aten::matmull.*matmul"):
        vm.ops.aten.matmull(x, x)
    assert not hasattr(vm.ops.aten.add, "nothing") and not hasattr(vm.ops.nothing, "add")


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, tenon.from_dlpack, memoryview])
def test_writes_reach_the_callers_array_and_give_it_back(vm, wrap):
    memory, x, aten = np.zeros((3, 2)), np.arange(3.0), vm.ops.aten
    target = wrap(memory[:, 1])
    assert aten.add(x, 1, out=target) is target and memory.T.tolist() == [[0, 0, 0], [1, 2, 3]]
    assert aten.mul_(target, x) is target and memory[:, 1].tolist() == [0, 2, 6]
    assert aten.neg.out(x, target) is target and memory[:, 1].tolist() == [0, -1, -2]
    indices = wrap(np.zeros(3, np.int64))
    results = aten.sort(-x, out=(target, indices))
    assert results[0] is target and results[1] is indices and np.asarray(indices).tolist() == [2, 1, 0]
    assert isinstance(aten.add(x, 1, out=None), tenon.Tensor)


def test_the_written_argument_need_not_be_the_first(vm):
    vm.run("""tn.Library("mine"):op("f(Tensor a, Tensor b) -> Tensor", tn.add, { inplace = "b" })""")
    a, b, priors = np.ones(1), np.ones(1), np.zeros((1, 2), np.float32)
    assert vm.ops.mine.f_(a, b) is vm.ops.mine.f_(b=b, a=a) is b and (a[0], b[0]) == (1, 3)
    assert vm.ops.et_vk.grid_priors_out(np.ones((1, 1), np.float32), 2, 0.5, out=priors) is priors


def test_only_a_tenon_tensor_can_be_resized(vm):
    out = vm.ops.aten.empty([0], dtype="float64")
    assert vm.ops.aten.neg(np.ones(2), out=out) is out and out.tolist() == [-1, -1]
    for foreign in (np.empty(0), torch.empty(0, dtype=torch.float64)):
        with pytest.raises(tenon.LuaError, match=r"only a tenon.Tensor.*shape \(2,\)"):
            vm.ops.aten.neg(np.ones(2), out=foreign)
    vm.run("""tn.Library("mine"):op("f(Tensor x) -> Tensor", tn.neg, { inplace = { arg = "x", replace = true } })""")
    with pytest.raises(tenon.LuaError, match="only a tenon.Tensor"):
        vm.ops.mine.f_(np.ones(2))


def test_reloading(vm, library):
    vm.load(library)
    scale = vm.ops.mine.scale
    library.write_text("\ufeff#!/usr/bin/env tenon\n" + SCALE % 10)
    vm.load(str(library))
    library.write_text(SCALE % 100 + "\nerror('broken')")
    with pytest.raises(tenon.LuaError, match="scale.lua:2: broken"):
        vm.load(library)
    assert scale(np.ones(1)).item() == 20
    vm.unload(library)
    with pytest.raises(tenon.LuaError):
        scale(np.ones(1))
    with pytest.raises(FileNotFoundError):
        vm.load(library.with_name("missing.lua"))


def test_a_reload_may_make_an_op_write(vm, library):
    vm.load(library)
    scale, x = vm.ops.mine.scale, torch.ones(1)
    library.write_text('tn.Library("mine"):op("scale(Tensor(a!) x) -> Tensor(a!)", function(x) return x:mul_(3) end)')
    vm.load(library)
    assert scale(x) is x and (x.item(), x._version) == (3, 1)


def test_print_and_warn(vm, capsys):
    with pytest.warns(tenon.LuaWarning, match="^careful$") as caught:
        vm.run("print(1, tn.ones(1)) warn('care', 'ful')")
    assert capsys.readouterr().out == "1\ttensor([1.])\n" and caught[0].filename == __file__
    with warnings.catch_warnings(action="error"), pytest.raises(tenon.LuaWarning):
        vm.run("warn('stop') while true do end")
    assert vm.run("return 1") == 1


def test_the_memory_limit_leaves_the_vm_usable():
    vm = tenon.VM(sandbox=True, memory_limit=32e6, threads=1)
    with pytest.raises(MemoryError) as raised:
        vm.ops.aten.ones([1 << 24])
    assert isinstance(raised.value, tenon.LuaError)
    assert vm.run("return io, tn.get_num_threads()") == (None, 1) and 0 < vm.memory_used() < 32 << 20
    assert vm.ops.aten.add_(np.ones(1), 1).tolist() == [2]


def test_the_time_limit_leaves_the_vm_usable():
    """Every call outlasts this limit, but one that runs neither Lua nor an op never reads the clock."""
    vm = tenon.VM(time_limit=1e-9)
    with pytest.raises(TimeoutError) as raised:
        vm.run("while true do end")
    assert isinstance(raised.value, tenon.LuaError)
    assert vm.find("math.abs")(-1) == 1


def test_a_closed_vm_says_so():
    with tenon.VM() as vm:
        function, tensor = vm.run("return print, tn.ones(2)")
    vm.close()
    vm.cancel()
    assert tensor.tolist() == [1, 1]
    for call in (function, vm.collect, lambda: vm.run("")):
        with pytest.raises(ValueError, match="closed"):
            call()


def test_a_plug_in_finds_the_api(vm, root, tmp_path):
    plugin = tmp_path / "plugin.so"
    sources = [f"-I{root}/src/include", root / "examples/embed/plugin.c"]
    subprocess.run(["cc", "-shared", "-fPIC", *sources, "-o", plugin], check=True)
    vm.run('tn.Library("dsp"):define("soft_clip(Tensor x, float drive=1) -> Tensor")')
    vm.find("tn.load_library")(str(plugin))
    assert vm.ops.dsp.soft_clip(np.float32([-3, 1])).tolist() == [-0.75, 0.5]
