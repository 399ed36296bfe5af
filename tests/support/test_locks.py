"""The weights' read-write lock and the network's lock, under threads, interrupts and forks."""

import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from timlpy._support.locks import NetworkLock, ReadWriteLock

PATIENCE = 30  # seconds; only a deadlock waits this long

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def start(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread


def finish(*threads):
    for thread in threads:
        thread.join(PATIENCE)
        assert not thread.is_alive()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def visit(hold, log, entry):
    def run():
        with hold:
            log.append(entry)

    return start(run)


@contextmanager
def held_by_another_thread(hold):
    taken, done = threading.Event(), threading.Event()

    def run():
        with hold:
            taken.set()
            done.wait()

    thread = start(run)
    assert taken.wait(PATIENCE)
    try:
        yield
    finally:
        done.set()
        finish(thread)


def succeeds_in_a_child(function):
    child = os.fork()
    if child == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE)
        try:
            function()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def test_readers_overlap():
    lock, log = ReadWriteLock(), []
    with lock.reading():
        finish(visit(lock.reading(), log, "read"))
        assert log == ["read"]


def test_readers_never_see_half_an_update():
    lock, pair = ReadWriteLock(), [0, 0]

    def write():
        with lock.writing():
            value = pair[0] + 1
            pair[0] = value
            time.sleep(0)
            pair[1] = value

    def read():
        with lock.reading():
            first = pair[0]
            time.sleep(0)
            assert pair[1] == first

    def read_then_write():
        with lock.reading():
            write()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda job: job(), [write, read, read, read_then_write] * 150, timeout=PATIENCE))
    assert pair == [300, 300]
    assert lock.version == 300


def test_a_waiting_writer_goes_before_new_readers():
    lock, log = ReadWriteLock(), []
    with lock.reading():
        writer = visit(lock.writing(), log, "write")
        wait_until(lambda: lock._writer is not None)
        reader = visit(lock.reading(), log, "read")
        with lock.reading():  # but a nested read must not wait for it
            assert log == []
    finish(writer, reader)
    assert log == ["write", "read"]


def test_a_waiting_reader_goes_before_the_next_write():
    lock, log = ReadWriteLock(), []

    def someone_waits():
        if lock._turnstile.acquire(blocking=False):
            lock._turnstile.release()
            return False
        return True

    with lock.writing():
        reader = visit(lock.reading(), log, "read")
        wait_until(someone_waits)
    with lock.writing():
        log.append("write")
    finish(reader)
    assert log == ["read", "write"]


@pytest.mark.parametrize(
    "order", [*list(itertools.product(["reading", "writing", "excluding"], repeat=2))], ids=str
)
def test_holds_nest_in_any_order(order):
    lock, log = ReadWriteLock(), []
    with ExitStack() as stack:
        for kind in order * 2:
            stack.enter_context(getattr(lock, kind)())
    assert lock.version == 2 * order.count("writing")
    finish(visit(lock.writing(), log, "write"))
    assert log == ["write"]


@pytest.mark.parametrize(
    ("held", "wanted"), [("reading", "writing"), ("writing", "writing"), ("writing", "reading")]
)
def test_an_interrupted_wait_leaves_the_lock_usable(held, wanted):
    lock, log = ReadWriteLock(), []
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with held_by_another_thread(getattr(lock, held)()), pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            with getattr(lock, wanted)():
                log.append("too early")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    finish(visit(lock.writing(), log, "write"))
    assert log == ["write"]


@pytest.mark.parametrize("held", ["reading", "writing"])
def test_a_forked_child_is_free_of_other_threads_holds(held):
    weights, network = ReadWriteLock(), NetworkLock()

    def take_both():
        with network, weights.writing():
            pass

    with held_by_another_thread(network), held_by_another_thread(getattr(weights, held)()):
        assert succeeds_in_a_child(take_both)


def test_a_forked_child_keeps_its_own_holds():
    weights, network = ReadWriteLock(), NetworkLock()
    with ExitStack() as stack:
        for hold in (network, network, weights.reading(), weights.writing()):
            stack.enter_context(hold)
        assert succeeds_in_a_child(stack.close)
