"""Threads, forks and signals."""

import io
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout

import numpy as np
import pytest
from conftest import HANG_SECONDS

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
    shared, other = vm.ops.aten.ones([1 << 16]), tenon.VM()

    def read():
        for _ in range(200):
            assert abs(other.ops.aten.sum(shared).item()) == 1 << 16

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        while not reading.done():
            vm.ops.mine.f_(shared)
        reading.result()


def test_ctrl_c(python):
    """Each piece of work sets flag 0 once it has begun. Another thread then sends the signal, and sets flag 1."""
    code = """
        import signal, threading, time, tenon

        vm = tenon.VM()
        wait, loop, kernel = vm.run('''
          tn.ones(1):sum()
          local huge = tn.ones(1):expand(1 << 24, 1 << 24)
          local function wait(flags) flags:set(0, 1) while flags:get(1) == 0 do end return "finished" end
          local function loop(flags) while true do pcall(function() flags:set(0, 1) while true do end end) end end
          local function kernel(flags) flags:set(0, 1) return huge:sum() end
          return wait, loop, kernel
        ''')

        def await_start(flags):
            while not flags[0]:
                time.sleep(0.001)

        def wait_for_another_thread(flags):
            others = bytearray(1)
            threading.Thread(target=loop, args=[others], daemon=True).start()
            await_start(others)
            flags[0] = 1
            vm.run("")

        def press(flags):
            await_start(flags)
            signal.raise_signal(signal.SIGINT)  # unlike os.kill, this returns only once it is delivered
            flags[1] = 1

        def pressed_during(work):
            flags = bytearray(2)
            threading.Thread(target=press, args=[flags]).start()
            return work(flags)

        signal.signal(signal.SIGINT, lambda *_: print("own handler"))
        print(pressed_during(wait))

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for work in (loop, kernel, wait_for_another_thread):
            try:
                pressed_during(work)
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert python(code).splitlines() == ["own handler", "finished"] + ["interrupted"] * 3


def test_fork(python):
    code = """
        import os, signal, sys, threading, time, tenon

        idle, busy, started = tenon.VM(), tenon.VM(), bytearray(1)
        total = idle.run("return function() return tn.ones(1 << 22):sum():item() end")
        spin = busy.run("return function(x) x:fill_(1) while true do end end")
        threading.Thread(target=spin, args=[started], daemon=True).start()
        while not started[0]:
            time.sleep(0.001)
        total()

        child = os.fork()
        if child == 0:
            signal.alarm(int(sys.argv[1]))
            try:
                busy.run("")
            except ValueError as error:
                print(total(), "forked" in str(error), flush=True)
            busy.close()
            os._exit(0)
        print(os.waitpid(child, 0)[1], total())
    """
    assert python(code, str(HANG_SECONDS)).split() == ["4194304.0", "True", "0", "4194304.0"]
