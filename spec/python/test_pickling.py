"""Ops travel with the source of their libraries."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from conftest import HANG_SECONDS

import tenon


def test_an_op_runs_where_its_file_never_was(vm, tmp_path, python):
    library = tmp_path / "twice.lua"
    library.write_text('print("loaded") tn.Library("mine"):op("twice(Tensor x) -> Tensor", function(x) return x*2 end)')
    vm.load(library)
    library.unlink()
    vm.run("print('this defines nothing', tn.ops.et_vk.prepack(tn.ones(1)))")
    vm.run('tn.Library("more"):op("f(Tensor x) -> Tensor", function(x) return tn.ops.mine.twice(x):neg() end)')
    vm.run('tn.Library("aten", "IMPL"):impl("neg", function(x) return x + 1 end)')
    code = """
        import pickle, sys
        ops = [pickle.loads(bytes.fromhex(text)) for text in sys.argv[1:]]
        print(*(op(bytes([5])).item() for op in ops))
    """
    ops = (vm.ops.mine.twice, vm.ops.more.f, vm.ops.more.f.default)
    assert python(code, *(pickle.dumps(op).hex() for op in ops)) == "loaded\n10 11 11\n"


def test_a_pickle_holds_the_op_as_it_was(vm, tmp_path):
    library, pickles = tmp_path / "scale.lua", []
    for factor in (2, 3):
        library.write_text(f'tn.Library("mine"):op("f(Tensor x) -> Tensor", function(x) return x * {factor} end)')
        vm.load(library)
        pickles.append(pickle.dumps(vm.ops.mine.f))
    ops = [pickle.loads(pickle.dumps(pickle.loads(pickled))) for pickled in pickles]
    assert [op(np.ones(1)).item() for op in ops] == [2, 3]


def test_reloading_does_not_swell_a_pickle(vm, tmp_path):
    library, pickles = tmp_path / "negate.lua", set()
    library.write_text('tn.Library("mine"):op("f(Tensor x) -> Tensor", tn.neg)')
    for _ in range(3):
        vm.load(library)
        pickles.add(pickle.dumps(vm.ops.mine.f))
    assert len(pickles) == 1


def test_what_is_done_to_a_restored_vm_does_not_reach_later_ones(vm):
    pickled = pickle.dumps(vm.ops.aten.neg)
    pickle.loads(pickled).vm.run('tn.Library("aten", "IMPL"):impl("neg", tn.abs)')
    assert pickle.loads(pickled)(1).item() == -1
    pickle.loads(pickled).vm.close()
    assert pickle.loads(pickled)(1).item() == -1


def test_the_sandbox_and_the_limits_travel_too():
    vm = tenon.VM(sandbox=True, memory_limit=32 << 20)
    ones = pickle.loads(pickle.dumps(vm.ops.aten.ones))
    assert ones.vm is not vm and ones.vm.run("return io") is None
    with pytest.raises(MemoryError):
        ones([1 << 24])
    with pytest.raises(TypeError, match="its ops can"):
        pickle.dumps(vm)


def test_the_dask_example(root, tmp_path):
    """The system picks its ports. Dask must not give up on a worker that is only slow."""
    patience = ("COMM__TIMEOUTS__CONNECT", "COMM__TIMEOUTS__TCP", "SCHEDULER__WORKER_TTL")
    settings = {f"DASK_DISTRIBUTED__{name}": f"{HANG_SECONDS}s" for name in patience}
    environment = os.environ | settings | {"DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    command = [sys.executable, root / "examples/python/dask_cluster.py"]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=HANG_SECONDS)
    assert output.startswith("16 blocks on 2 workers\n") and float(output.split()[-1]) < 1e-13
