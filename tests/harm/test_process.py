"""The script's threads, children, signals and descriptors are as they are bare."""

import signal
import socket
import sys
import time

import pytest

from tests.support.programs import CONTAINER, require_program
from tests.support.scripts import finish, start_script

BECOME_SUBREAPER = "import ctypes, os, sys; ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)"
SUBREAPER = [sys.executable, "-c", f"{BECOME_SUBREAPER}; os.execvp(sys.argv[1], sys.argv[1:])"]


@pytest.mark.parametrize("trainer", ["client", "pytorch"])
def test_it_lists_and_joins_only_its_own_threads_and_finds_its_fault_and_wakeup_slots_free(
    bare_and_watched, trainer
):
    source = """
        import faulthandler, signal, sys, threading, time
        train(); settle()
        threading.Thread(target=time.sleep, args=(0.1,)).start()
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                thread.join()
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        stacks = {names[ident]: frame.f_code.co_name for ident, frame in sys._current_frames().items()}
        print(threading.active_count(), stacks, faulthandler.is_enabled(), signal.set_wakeup_fd(-1))
    """
    assert bare_and_watched(source, trainer) == (0, "1 {'MainThread': '<module>'} False -1\n", "")


def test_it_sees_and_keeps_its_own_switch_interval(bare_and_watched):
    source = """
        import sys, time
        train()
        seen = set()
        for interval in (None, 0.02):
            interval and sys.setswitchinterval(interval)
            until = time.monotonic() + 0.5  # several samples
            while time.monotonic() < until:
                seen.add(round(sys.getswitchinterval(), 5))
        print(sorted(seen))
    """
    assert bare_and_watched(source) == (0, "[0.005, 0.02]\n", "")


def test_a_finalizer_that_logs_on_our_thread_does_not_leave_it_listed(bare_and_watched):
    source = """
        import gc, threading, time
        train()
        gc.callbacks.append(lambda *_: threading.current_thread())
        gc.set_threshold(1)
        settle()
        gc.callbacks.clear()
        settle()
        print(threading.active_count())
    """
    assert bare_and_watched(source)[1] == "1\n"


def test_it_may_return_from_its_frames_while_a_collection_holds_up_our_look_at_them(bare_and_watched):
    """Python 3.11 then reads freed memory."""
    source = """
        import gc, threading, time
        train()
        def descend(depth):
            descend(depth - 1) if depth else time.sleep(0.001)
        script = threading.get_ident()
        gc.callbacks.append(lambda *_: threading.get_ident() != script and time.sleep(0.002))
        gc.set_threshold(20)
        until = time.monotonic() + 2  # many samples
        while time.monotonic() < until:
            descend(900)
            time.sleep(0.001)
        print(gc.isenabled())
    """
    assert bare_and_watched(source) == (0, "True\n", "")


def test_a_fork_warns_only_of_the_scripts_own_threads(bare_and_watched):
    source = """
        from os import fork
        import threading, warnings
        train()
        def warnings_of_a_fork():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                if not fork():
                    os._exit(0)
            os.wait()
            return [(each.category.__name__, each.filename == __file__) for each in caught]
        print(warnings_of_a_fork())
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        print(warnings_of_a_fork())
    """
    output = bare_and_watched(source, python=require_program("python3.13"))[1]
    assert output == "[]\n[('DeprecationWarning', True)]\n"


def test_its_own_faulthandler_dumps_at_a_signal_and_a_crash(bare_and_watched):
    source = """
        import ctypes, faulthandler, re, signal
        train(); settle()
        signal.signal(signal.SIGTERM, lambda *_: None)
        with open("dump", "w+") as dump:
            faulthandler.register(signal.SIGTERM, dump, all_threads=False, chain=True)
            os.kill(os.getpid(), signal.SIGTERM)
        print("train.py" in open("dump").read(), flush=True)
        if not faulthandler.is_enabled():
            faulthandler.enable(all_threads=False)
        ctypes.string_at(0)
    """
    status, output, errors = bare_and_watched(source)
    assert (status, output, "Segmentation fault" in errors) == (-signal.SIGSEGV, "True\n", True)


def test_it_sees_its_own_handlers_and_their_tracebacks(bare_and_watched):
    source = """
        import signal, traceback
        def handler(number, frame):
            raise TimeoutError(frame.f_code.co_name)
        signal.signal(signal.SIGTERM, handler)
        train()
        print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
        for number in (signal.SIGTERM, signal.SIGINT):
            try:
                signal.raise_signal(number)
            except BaseException:
                traceback.print_exc()
        print(signal.signal(signal.SIGTERM, signal.SIG_IGN) is handler, signal.getsignal(signal.SIGTERM))
    """
    assert bare_and_watched(source)[1].split()[:2] == ["True", "True"]


def test_exit_functions_and_their_error_are_as_they_were(bare_and_watched):
    source = """
        import pickle, sys
        train()
        print(type(vars(SystemExit)["code"]).__name__, pickle.loads(pickle.dumps(sys.exit)) is sys.exit)
        for call in (sys.exit, lambda: sys.exit(None), lambda: sys.exit(4), lambda: exit("why")):
            try:
                call()
            except SystemExit as error:
                print(repr(pickle.loads(pickle.dumps(error))), error.code, vars(error))
        sys.exit("no data")
    """
    assert bare_and_watched(source)[::2] == (1, "no data\n")


@pytest.mark.parametrize("container", [[], CONTAINER, SUBREAPER], ids=["plain", "process 1", "subreaper"])
def test_a_launcher_waits_for_its_own_children_only(bare_and_watched, container):
    source = """
        import sys
        if sys.argv[1:]:
            train(); settle()
            sys.exit(3)
        rank = os.posix_spawn(sys.executable, [sys.executable, __file__, "rank"], os.environ)
        print(os.wait() == (rank, 3 << 8), open(f"/proc/self/task/{os.getpid()}/children").read().split())
    """
    assert bare_and_watched(source, container=container) == (0, "True []\n", "")


def test_a_child_of_process_1_dies_of_sigterm(bare_and_watched):
    source = """
        import signal, time
        train()
        print(signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
        for _ in range(20):
            if not (child := os.fork()):
                time.sleep(60)
            os.kill(child, signal.SIGTERM)
            assert os.wait() == (child, signal.SIGTERM)
    """
    assert bare_and_watched(source, container=CONTAINER) == (0, "True\n", "")


@pytest.mark.parametrize("trainer", ["client", "pytorch"])
def test_files_that_take_the_numbers_of_ours_are_left_alone(bare_and_watched, daemon, trainer):
    source = """
        import os, signal, tempfile
        train(); settle()
        signal.signal(signal.SIGTERM, lambda *_: None)
        numbers = {int(name) for name in os.listdir("/proc/self/fd")} - {0, 1, 2} | set(range(3, 12))
        os.closerange(3, 4096)
        folder = tempfile.mkdtemp(dir=".")
        for number in sorted(numbers):
            if (opened := os.open(f"{folder}/{number}", os.O_RDWR | os.O_CREAT)) != number:
                os.dup2(opened, number)
                os.close(opened)
            os.write(number, b"x")
        settle()
        for _ in range(20):
            train()
        os.kill(os.getpid(), signal.SIGTERM)
        for number in numbers:
            os.write(number, b"y")
        print({open(f"{folder}/{number}").read() for number in numbers})
    """
    assert bare_and_watched(source, trainer) == (0, "{'xy'}\n", "")
    if trainer == "client":
        daemon.wait_until("steps_total", 21)


def test_a_warning_does_not_go_to_a_file_that_took_the_number_of_standard_error(folder):
    source = f"""
        import os, stepwatch
        os.close(2)
        data = open("{folder}/data", "w")
        assert data.fileno() == 2
        stepwatch.connect(address="nonsense")
    """
    finish(start_script(source, ""))
    assert (folder / "data").read_text() == ""


def test_behind_a_proxy_that_hangs_up_it_backs_off_and_leaves_no_orphan():
    trainer = "import stepwatch; watch = stepwatch.connect(); input()"
    source = f"""
        {BECOME_SUBREAPER}; import subprocess
        subprocess.run([sys.executable, "-c", "{trainer}"])
        print(open(f"/proc/self/task/{{os.getpid()}}/children").read().split())
    """
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        script, arrivals = start_script(source, f"tcp:127.0.0.1:{proxy.getsockname()[1]}"), []
        for _ in range(4):
            proxy.accept()[0].close()
            arrivals.append(time.monotonic())
    assert finish(script)[0] == "[]\n"
    assert arrivals[3] - arrivals[2] > 1.5
