"""Each function checks one thing that processes do. All of them pass on Linux too."""

import errno
import fcntl
import mmap
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.shared_memory import SharedMemory


def python(source, **options):
    return subprocess.run(
        [sys.executable, "-c", source], capture_output=True, check=False, **options
    )


def in_child(work):
    """Gives the child's exit code."""
    if (pid := os.fork()) == 0:
        try:
            os._exit(work() or 0)
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def fails_with(number, call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        assert error.errno == number, error
    else:
        raise AssertionError(f"{call} did not fail")


def memory_is_copied():
    data, parent = bytearray(b"a" * (8 << 20)), os.getpid()
    go, done = os.pipe()
    if (pid := os.fork()) == 0:
        os.read(go, 1)
        is_as_it_was = data == b"a" * len(data)
        data[:] = b"c" * len(data)
        os._exit(7 if is_as_it_was and os.getppid() == parent != os.getpid() else 1)
    data[::4096] = b"b" * 2048
    assert os.waitpid(pid, os.WNOHANG) == (0, 0)
    os.write(done, b"x")
    assert os.waitpid(pid, 0) == (pid, 7 << 8)
    assert (data.count(b"b"), data.count(b"c")) == (2048, 0)
    fails_with(errno.ECHILD, os.waitpid, pid, 0)


def programs_run():
    assert python("print(input()[::-1]); exit(3)", input=b"abc").stdout == b"cba\n"
    assert python("raise SystemExit(3)").returncode == 3
    big = os.urandom(3 << 20)
    assert (
        python("import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())", input=big).stdout
        == big
    )
    where = python(
        "import os; print(os.getcwd(), os.environ['A'])", cwd="/dev", env={**os.environ, "A": "1"}
    )
    assert where.stdout == b"/dev 1\n" and os.getcwd() != "/dev"
    fails_with(errno.ENOENT, subprocess.run, ["/no/such/program"])
    fails_with(errno.ENOENT, os.posix_spawn, "/no/such/program", ["x"], {})
    fails_with(errno.EACCES, subprocess.run, ["/tmp"])
    fails_with(errno.E2BIG, subprocess.run, [sys.executable, *["x" * 100_000] * 100])


def the_shell_and_scripts_run():
    pipeline = "echo one | { read it; echo $it two; } & wait; exit 4"
    assert subprocess.getstatusoutput(pipeline) == (4, "one two")
    assert os.system("exit 5") == 5 << 8
    with tempfile.TemporaryDirectory() as folder:
        for name, text in [("script", '#!/bin/sh -e\necho "$0" "$@"'), ("junk", "\x7fELF")]:
            with open(f"{folder}/{name}", "w") as file:
                file.write(text)
            os.chmod(file.name, 0o755)
        assert subprocess.check_output(["./script", "a b"], cwd=folder) == b"./script a b\n"
        fails_with(errno.ENOEXEC, os.execv, f"{folder}/junk", ["junk"])


def signals_reach_children():
    sleep = [sys.executable, "-c", "import time; print(flush=True); time.sleep(600)"]
    for number in (signal.SIGTERM, signal.SIGKILL):
        with subprocess.Popen(sleep, stdout=subprocess.PIPE, start_new_session=True) as child:
            child.stdout.readline()
            os.killpg(child.pid, number)
        assert child.returncode == -number
    try:
        subprocess.run(sleep, timeout=0.2, stdout=subprocess.DEVNULL, check=False)
        raise AssertionError("it has not timed out")
    except subprocess.TimeoutExpired:
        pass
    assert in_child(os.abort) == -signal.SIGABRT

    heard = []
    signal.signal(signal.SIGCHLD, lambda *_: heard.append(1))
    in_child(lambda: 0)
    time.sleep(0.01)
    assert heard


def square(number):
    return number * number


def count(value, lock, name):
    block = SharedMemory(name)
    for _ in range(50):
        with lock:
            seen = value.value
            time.sleep(0)
            value.value, block.buf[0] = seen + 1, block.buf[0] + 1
    block.close()


def pools_work():
    squares = [square(it) for it in range(100)]
    for method in ("fork", "spawn", "forkserver"):
        context = multiprocessing.get_context(method)
        with context.Pool(3) as pool:
            assert pool.map(square, range(100)) == squares, method
    with ProcessPoolExecutor(2) as executor:
        assert list(executor.map(square, range(100))) == squares


def memory_can_be_shared():
    value, lock = multiprocessing.Value("i", 0), multiprocessing.Lock()
    block = SharedMemory(create=True, size=1 << 20)
    workers = [
        multiprocessing.Process(target=count, args=(value, lock, block.name)) for _ in range(3)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert (value.value, block.buf[0]) == (150, 150)
    block.close()
    block.unlink()

    anonymous = mmap.mmap(-1, 10)
    in_child(lambda: anonymous.write(b"seen") and 0)
    assert anonymous.read(4) == b"seen"
    with multiprocessing.Manager() as manager:
        table = manager.dict()
        worker = multiprocessing.Process(target=table.update, args=({"a": 1},))
        worker.start()
        worker.join()
        assert dict(table) == {"a": 1}

    with open("/tmp/gap", "wb+", buffering=0) as file:
        file.truncate(100)
        shown = mmap.mmap(file.fileno(), 100)
        shown[50] = 1
        file.truncate(10)
        os.pwrite(file.fileno(), b"x", 99)
        assert shown[:] == os.pread(file.fileno(), 100, 0) == bytes(99) + b"x"


def locks_exclude_other_processes():
    with tempfile.NamedTemporaryFile() as file:

        def is_refused(lock, *where):
            with open(file.name, "r+") as again:
                fails_with(errno.EAGAIN, lock, again, fcntl.LOCK_EX | fcntl.LOCK_NB, *where)

        fcntl.lockf(file, fcntl.LOCK_EX, 10)
        assert in_child(lambda: is_refused(fcntl.lockf, 1, 9)) == 0
        assert in_child(lambda: is_refused(fcntl.lockf, 1, 10)) == 99
        fcntl.flock(file, fcntl.LOCK_SH)
        is_refused(fcntl.flock)

    with tempfile.TemporaryDirectory() as folder:

        def add(rounds):
            with sqlite3.connect(f"{folder}/db", timeout=600, isolation_level=None) as database:
                database.execute("create table if not exists t (n)")
                for _ in range(rounds):
                    database.execute("insert into t select count(*) from t")
                return database.execute("select count(distinct n) from t").fetchone()[0]

        workers = [
            multiprocessing.get_context("fork").Process(target=add, args=(30,)) for _ in range(3)
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        assert add(0) == 90


def asyncio_runs_programs():
    import asyncio

    async def main():
        child = await asyncio.create_subprocess_shell("read it; echo $it$it", stdin=-1, stdout=-1)
        return (await child.communicate(b"ab\n"))[0], child.returncode

    assert asyncio.run(main()) == (b"abab\n", 0)


def handler(name):
    globals()[name]()


if __name__ == "__main__":
    handler(sys.argv[1])
