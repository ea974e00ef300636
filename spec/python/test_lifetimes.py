"""Either side may let go first, on any thread, or at exit."""

import ctypes
import gc
import sys
import threading
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch

import tenon

SIZE = 1 << 16  # large enough to be unmapped when it is freed, so that a late read would crash
MAKERS = {"numpy": np.array, "torch": torch.tensor, "jax": jnp.array, "tensorflow": tf.constant}


def on_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def lend():
    """A tensor of aligned memory that nothing else holds, and a weak reference to that memory."""
    memory = np.ones(SIZE + 16, np.float32)
    return tenon.from_dlpack(memory[-memory.ctypes.data % 64 // 4 :][:SIZE]), weakref.ref(memory)


@pytest.mark.parametrize("drop", [lambda clear: clear(), on_a_thread], ids=["here", "on a thread"])
@pytest.mark.parametrize("first", ["tenon", "framework"])
@pytest.mark.parametrize("framework", MAKERS)
def test_memory_lasts_until_both_sides_let_go(framework, first, drop):
    tensor, memory = lend()
    sides = {"tenon": [tensor], "framework": [getattr(tensor, framework)(copy=False)]}
    del tensor
    drop(sides.pop(first).clear)
    (last,) = sides.values()
    assert memory() is not None and np.asarray(last[0]).sum() == SIZE
    drop(last.clear)
    assert memory() is None


@pytest.mark.parametrize("framework", MAKERS)
def test_lua_keeps_a_frameworks_array_and_the_framework_keeps_luas(framework):
    with tenon.VM() as vm:
        vm.run("return function(x) kept = x end")(MAKERS[framework](np.full(SIZE, 2, np.float32)))
        scribbles = [MAKERS[framework](np.zeros(SIZE, np.float32)) for _ in range(4)]
        vm.collect()
        result = getattr(vm.run("return kept * 3"), framework)(copy=False)
    del vm, scribbles
    assert (np.asarray(result) == 6).all()


@pytest.mark.parametrize("let_go", [lambda vm: (vm.run("kept = nil"), vm.collect()), tenon.VM.close])
def test_lua_gives_memory_back(vm, let_go):
    tensor, memory = lend()
    vm.run("return function(x) kept = x['1:'] end")(tensor)
    del tensor
    vm.collect()
    assert memory() is not None
    on_a_thread(lambda: let_go(vm))
    assert memory() is None


def test_arguments_do_not_pile_up(vm):
    memories = []
    for _ in range(400):
        tensor, memory = lend()
        vm.ops.aten.sum(tensor)
        memories.append(memory)
    assert sum(memory() is not None for memory in memories) < 64


def test_references_are_not_leaked(vm):
    values, text = np.ones(2), "".join(["not", "interned"])
    echo = vm.run("return function(...) return ... end")
    counts = [sys.getrefcount(value) for value in (values, text, echo)]
    for _ in range(10):
        echo(values, [text, echo], key={text: values})[0].__dlpack__(max_version=(1, 0))
        vm.ops.aten.neg_(tenon.from_dlpack(values.__dlpack__(max_version=(1, 0)))).__dlpack__()
        with pytest.raises(TypeError):
            echo(values, text, echo, object())
    vm.collect()
    assert counts == [sys.getrefcount(value) for value in (values, text, echo)]


def test_a_function_keeps_its_vm_and_nothing_else_does():
    tensor, memory = lend()
    total = tenon.VM().run("return function(x) return function() return x:sum():item() end end")(tensor)
    del tensor
    gc.collect()
    assert total() == SIZE
    del total
    assert memory() is None


def test_a_deleter_may_call_the_vm(vm):
    values, seen = np.ones(2), []
    weakref.finalize(values, lambda: seen.append(vm.run("return finished")))
    vm.run("return function(x) kept = x end")(values)
    del values
    vm.run("kept = nil collectgarbage() collectgarbage() finished = true")
    assert seen == [True]


# Takes a tensor out of its capsule as a consumer in C would.
CONSUME = """
import ctypes

def consume(tensor):
    capsule, api = tensor.__dlpack__(max_version=(1, 0)), ctypes.pythonapi
    api.PyCapsule_GetPointer.restype = ctypes.c_void_p
    managed = api.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor_versioned")
    api.PyCapsule_SetName(ctypes.py_object(capsule), None)
    return ctypes.c_void_p.from_address(managed + 16), ctypes.c_void_p(managed)
"""


def test_a_deleter_may_run_on_a_thread_that_python_does_not_know():
    scope, libc, thread = {}, ctypes.CDLL(None), ctypes.c_ulong()
    exec(CONSUME, scope)
    tensor, memory = lend()
    deleter, managed = scope["consume"](tensor)
    del tensor
    assert memory() is not None
    assert libc.pthread_create(ctypes.byref(thread), None, deleter, managed) == libc.pthread_join(thread, None) == 0
    assert memory() is None


def test_a_deleter_may_run_after_python_has_gone(python):
    python(CONSUME + "import tenon; ctypes.CDLL(None).__cxa_atexit(*consume(tenon.from_dlpack(bytearray(8))), None)")


def test_reading_a_tensor_does_not_keep_it():
    tensor, memory = lend()
    assert tensor.tolist() == [1] * SIZE
    del tensor
    assert memory() is None


def test_an_exit_handler_gets_its_buffer_back(python):
    code = """
        import atexit
        buffer = bytearray(8)
        atexit.register(lambda: (tensors.clear(), buffer.clear(), print("resized")))
        import tenon
        tensors = [tenon.from_dlpack(buffer)]
    """
    assert python(code) == "resized\n"


def test_exit_with_everything_alive(python):
    code = """
        import atexit, threading
        atexit.register(lambda: print("late", vm.ops.aten.sum(np.ones(3)).item()))
        import jax.numpy as jnp, numpy as np, tensorflow as tf, torch, tenon

        vm = tenon.VM()
        arrays = [module.ones(1 << 16, dtype=module.float32) for module in (np, torch, jnp, tf)]
        vm.run("return function(...) kept = {...} end")(*arrays)
        tensors = [*map(tenon.from_dlpack, arrays), vm.run("return tn.ones(1 << 16)")]
        cycle = [(x.numpy(), x.torch(), x.jax(), x.tensorflow(), x.__dlpack__()) for x in tensors]
        cycle.append(cycle)
    """
    assert python(code) == "late 3.0\n"


def test_exit_while_threads_are_at_work(python):
    code = """
        import threading, time, tenon

        def churn(vm, has_begun):
            while True:
                vm.ops.aten.neg(bytearray(1 << 18))
                has_begun[0] = 1

        def begin(work, *args):
            has_begun = bytearray(1)
            threading.Thread(target=work, args=[*args, has_begun], daemon=True).start()
            while not has_begun[0]:
                time.sleep(0.001)

        class ClosesLate:
            def __del__(self):
                try:
                    self.vm.close()
                except RuntimeError:
                    pass

        late = ClosesLate()
        late.vm = tenon.VM()
        begin(tenon.VM().run("return function(x) x:fill_(1) while true do end end"))
        for _ in range(3):
            begin(churn, late.vm)
    """
    python(code)
