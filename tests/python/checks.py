"""A function that checks the system under it. The event names the check, which raises if it fails.

Each check imports what it uses, so that loading shared libraries happens in the call.
"""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable
from typing import NoReturn


def fails_with(code: int, action: Callable[..., object], *arguments: object) -> None:
    try:
        action(*arguments)
    except OSError as error:
        assert error.errno == code, error
    else:
        raise AssertionError(f"{action.__name__}{arguments} did not fail")


def extensions() -> None:
    import bz2
    import ctypes
    import decimal
    import hashlib
    import lzma
    import ssl
    import xml.etree.ElementTree
    import zlib

    assert hashlib.sha256(b"abc").hexdigest().startswith("ba7816bf8f01cfea")
    key = hashlib.pbkdf2_hmac("sha1", b"password", b"salt", 2)
    assert key.hex() == "ea6c014dc72d6f8ccd1ed92ace1d41f0d8de8957"
    data = os.urandom(1000) * 300
    for module in (zlib, bz2, lzma):
        assert module.decompress(module.compress(data)) == data
    assert str(decimal.Decimal(2).sqrt()) == "1.414213562373095048801688724"
    assert xml.etree.ElementTree.fromstring("<a b='é'/>").get("b") == "é"
    assert "日本".encode("shift_jis") == b"\x93\xfa\x96{"

    numbers = (ctypes.c_int * 3)(3, 1, 2)
    pointer = ctypes.POINTER(ctypes.c_int)
    compare = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer)(lambda a, b: a[0] - b[0])
    ctypes.CDLL("libc.so.6").qsort(numbers, 3, 4, compare)
    assert list(numbers) == [1, 2, 3]

    sent = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname="a.test")
    with contextlib.suppress(ssl.SSLWantReadError):
        client.do_handshake()
    assert b"a.test" in sent.read()


def database() -> None:
    import sqlite3

    for mode in ("delete", "wal"):
        with sqlite3.connect(f"/tmp/{mode}.db") as writer:
            assert writer.execute(f"pragma journal_mode = {mode}").fetchone() == (mode,)
            writer.execute("create table t (n)")
            writer.executemany("insert into t values (?)", ((n,) for n in range(5000)))
        reader = sqlite3.connect(f"/tmp/{mode}.db")
        assert reader.execute("select sum(n) from t").fetchone() == (12497500,)


def files() -> None:
    import importlib
    import mmap
    import pathlib
    import shutil
    import tempfile

    assert (os.getcwd(), os.listdir("/tmp"), sys.stdin.read()) == ("/function", [], "")
    with tempfile.TemporaryDirectory() as directory:
        root = pathlib.Path(directory)
        (root / "a/b").mkdir(parents=True)
        (root / "a/b/made_here.py").write_text("value = 'é'\n")
        (root / "a/link").symlink_to("b/made_here.py")
        shutil.copytree(root / "a", root / "copy", symlinks=True)
        assert (root / "copy/link").resolve() == root / "copy/b/made_here.py"
        for form in ("zip", "gztar"):
            shutil.unpack_archive(shutil.make_archive(f"{root}/x", form, root / "a"), root / form)
            assert (root / form / "link").read_text() == "value = 'é'\n"
        sys.path.append(f"{root}/a/b")
        assert importlib.import_module("made_here").value == "é"
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(b"hello")
        with mmap.mmap(file.fileno(), 0) as mapped:
            mapped.resize(10000)
            mapped[0:1] = b"j"
            mapped.flush()
            fails_with(errno.EINVAL, mapped.flush, 1, 1)
        assert os.pread(file.fileno(), 6, 0) == b"jello\0"
    assert os.listdir("/tmp") == []
    fails_with(errno.EROFS, open, os.__file__, "a")
    with open("/dev/zero", "rb") as zero, open("/dev/urandom", "rb") as noise:
        assert zero.read(32) == bytes(32) != noise.read(32)


def memory() -> None:
    grown = bytearray()
    for step in range(64):
        grown += bytes([step]) * (1 << 20)
    assert grown[:: 1 << 20] == bytes(range(64))
    del grown
    # More than the VM has, unless what is freed is given back.
    for _ in range(12):
        assert len(b"x" * (50 << 20)) == 50 << 20


def threads() -> None:
    import concurrent.futures
    import multiprocessing.pool
    import queue
    import threading

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: time.sleep(0.01) or n * n, range(32)))[-1] == 961
    with multiprocessing.pool.ThreadPool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]

    items, local = queue.Queue(2), threading.local()
    local.name = "main"

    def produce() -> None:
        local.name = "producer"
        for n in range(100):
            items.put(n)

    threading.Thread(target=produce).start()
    assert [items.get() for _ in range(100)] == list(range(100)) and local.name == "main"
    assert not threading.Event().wait(0.01)

    done = threading.Event()
    threading.Timer(0.01, done.set).start()
    while not done.is_set():
        time.monotonic()


def event_loop() -> None:
    import asyncio
    import select
    import socket

    async def main() -> None:
        left, right = socket.socketpair()
        reader, keep_open = await asyncio.open_connection(sock=left)
        _, writer = await asyncio.open_connection(sock=right)
        writer.write(b"x" * 500_000)
        writer.close()
        read, computed = await asyncio.gather(reader.read(), asyncio.to_thread(pow, 2, 10))
        assert (len(read), computed) == (500_000, 1024)
        keep_open.close()
        _, pending = await asyncio.wait([asyncio.create_task(asyncio.sleep(600))], timeout=0.01)
        assert pending

    asyncio.run(main())
    output, entry = os.pipe()
    assert select.select([output], [entry], [], 0) == ([], [entry], [])
    os.close(entry)
    poll = select.poll()
    poll.register(output)
    assert poll.poll() == [(output, select.POLLHUP)]


def clocks() -> None:
    before = (time.time(), time.monotonic(), time.process_time())
    time.sleep(0.2)
    assert time.time() - before[0] >= 0.199 and time.monotonic() - before[1] >= 0.199
    assert time.process_time() - before[2] < time.monotonic() - before[1] - 0.1
    assert time.strftime("%F %T %Z", time.localtime(86400)) == "1970-01-02 00:00:00 UTC"
    fails_with(errno.EPERM, time.clock_settime, time.CLOCK_REALTIME, time.time())


def signals() -> None:
    import signal

    seen = []
    signal.signal(signal.SIGUSR1, lambda number, _: seen.append(number))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)
    assert (seen, signal.sigpending()) == ([], {signal.SIGUSR1})
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
    signal.raise_signal(signal.SIGUSR1)
    assert seen == [signal.SIGUSR1] * 2

    def expire(*_: object) -> NoReturn:
        raise OSError(errno.ETIME, "alarm")

    def sleep_past_alarm() -> None:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        time.sleep(600)

    signal.signal(signal.SIGALRM, expire)
    fails_with(errno.ETIME, sleep_past_alarm)
    output, entry = os.pipe()
    os.close(output)
    fails_with(errno.EPIPE, os.write, entry, b"x")


def settings() -> None:
    import resource
    import threading

    for me in (0, os.getpid(), threading.get_native_id()):
        os.sched_setaffinity(me, {0, 1})
        os.sched_setscheduler(me, os.SCHED_OTHER, os.sched_getparam(me))
        assert (os.sched_getaffinity(me), os.sched_getscheduler(me)) == ({0}, os.SCHED_OTHER)
    fails_with(errno.EINVAL, os.sched_setaffinity, 0, {1})
    fails_with(errno.EINVAL, os.sched_setparam, 0, os.sched_param(1))
    fails_with(errno.EPERM, os.sched_setscheduler, 0, os.SCHED_FIFO, os.sched_param(1))
    fails_with(errno.ESRCH, os.sched_getaffinity, -1)
    fails_with(errno.ESRCH, resource.prlimit, -1, resource.RLIMIT_AS)
    fails_with(errno.EINVAL, os.sched_get_priority_min, -1)
    assert os.sched_get_priority_max(os.SCHED_RR) == 99

    os.setuid(os.getuid())
    os.setresgid(-1, os.getgid(), -1)
    fails_with(errno.EPERM, os.setreuid, -1, 0)


def system() -> None:
    import getpass
    import platform
    import pwd
    import socket
    import uuid
    import zoneinfo

    assert sorted(os.listdir("/etc")) == ["group", "hosts", "nsswitch.conf", "passwd"]
    assert not {"home", "root", "var"} & set(os.listdir("/"))
    assert not any("-packages" in path for path, _, _ in os.walk("/usr"))
    assert [user.pw_name for user in pwd.getpwall()] == [getpass.getuser()] == ["function"]
    assert platform.node() == socket.gethostname() == "trustlet"
    assert (os.cpu_count(), sys.prefix) == (1, "/usr")
    assert "localtime" not in zoneinfo.available_timezones()
    assert zoneinfo.ZoneInfo("Asia/Tokyo").key == "Asia/Tokyo"
    assert uuid.uuid4() != uuid.uuid4()
    fails_with(errno.ENETUNREACH, socket.socket)
    fails_with(errno.ENOSYS, os.setpriority, os.PRIO_PROCESS, 0, 0)


def handler(event: str) -> None:
    globals()[event]()
