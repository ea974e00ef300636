"""Threads, forks and signals."""

import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout

import numpy as np
import pytest

import tenon


def test_python_runs_while_lua_does(vm):
    flags = np.zeros(2, np.int64)
    wait = vm.run("return function(flags) flags:set(0, 1) while flags:get(1) == 0 do end return 'seen' end")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(wait, flags)
        while not flags[0]:
            time.sleep(0.001)
        queued = pool.submit(vm.run, "return 'next'")
        flags[1] = 1
        assert (waiting.result(), queued.result()) == ("seen", "next")


def test_threads_take_turns(vm):
    count = vm.run("local n = 0 return function(x) local old = n x:sum() n = old + 1 return n end")
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: count(np.ones(1 << 14)), range(1000))
    assert sorted(counts) == list(range(1, 1001))


def test_cancel(vm):
    started = np.zeros(1)
    with ThreadPoolExecutor() as pool:
        spinning = pool.submit(vm.run("return function(x) x:fill_(1) while true do end end"), started)
        while not started[0]:
            time.sleep(0.001)
        vm.cancel()
        assert isinstance(spinning.exception(), tenon.CancelledError)
    assert vm.run("return 1") == 1


def test_print_may_call_back(vm):
    class Output(io.StringIO):
        def write(self, text):
            with pytest.raises(RuntimeError, match="inside one of its calls"):
                vm.close()
            return super().write(vm.find("string.upper")(text))

    with redirect_stdout(Output()) as output:
        vm.run("print('hello')")
    assert output.getvalue() == "HELLO\n"


def test_a_target_may_be_rebound_while_others_read_it(vm):
    vm.run("""tn.Library("mine"):op("f(Tensor x) -> Tensor", tn.neg, { inplace = { arg = "x", replace = true } })""")
    shared, other, stop = vm.ops.aten.ones([1 << 16]), tenon.VM(), threading.Event()

    def read():
        while not stop.is_set():
            assert abs(other.ops.aten.sum(shared).item()) == 1 << 16

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        for _ in range(200):
            vm.ops.mine.f_(shared)
        stop.set()
        reading.result()


def test_ctrl_c(python):
    code = """
        import os, signal, threading, time, tenon

        vm = tenon.VM()
        huge = vm.run("return tn.ones(1):expand(1 << 24, 1 << 24)")

        def wait_for_another_thread():
            started = bytearray(1)
            spin = vm.run("return function(x) x:fill_(1) while true do end end")
            threading.Thread(target=spin, args=[started], daemon=True).start()
            while not started[0]:
                time.sleep(0.001)
            vm.run("")

        def press_soon():
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()

        signal.signal(signal.SIGINT, lambda *_: print("own handler"))
        press_soon()
        print(vm.run("local start = os.clock() while os.clock() < start + 0.4 do end return 'finished'"))

        loop = vm.run("return function() while true do pcall(function() while true do end end) end end")
        for work in (loop, lambda: vm.ops.aten.sum(huge), wait_for_another_thread):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                press_soon()
                work()
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert python(code).splitlines() == ["own handler", "finished"] + ["interrupted"] * 3


def test_fork(python):
    code = """
        import os, signal, threading, time, tenon

        idle, busy, started = tenon.VM(), tenon.VM(), bytearray(1)
        total = idle.run("return function() return tn.ones(1 << 22):sum():item() end")
        spin = busy.run("return function(x) x:fill_(1) while true do end end")
        threading.Thread(target=spin, args=[started], daemon=True).start()
        while not started[0]:
            time.sleep(0.001)
        total()

        child = os.fork()
        if child == 0:
            signal.alarm(60)
            try:
                busy.run("")
            except ValueError as error:
                print(total(), "forked" in str(error), flush=True)
            busy.close()
            os._exit(0)
        print(os.waitpid(child, 0)[1], total())
    """
    assert python(code).split() == ["4194304.0", "True", "0", "4194304.0"]
