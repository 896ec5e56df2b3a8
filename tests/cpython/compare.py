"""Runs CPython's regression suite natively and in trustlets, and compares the two.

It fails if a test passes only natively and `differences.txt` does not say why.
"""

import argparse
import fnmatch
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from runner import MARK

HERE = Path(__file__).resolve().parent
RUNNER = str(HERE / "runner.py")
# For one process. The module then goes on in another, so only a single test can be too slow.
TIMEOUT_SECONDS = 20
# These modules are about processes or the network, or need a display.
LEFT_OUT = [
    *("test_multiprocessing*", "test_concurrent_futures", "test_subprocess", "test_regrtest"),
    *("test_socket", "test_socketserver", "test_idle", "test_tk*", "test_ttk*", "test_tix"),
    *(f"test_asyncio.test_{it}" for it in ("events", "sendfile", "sock_lowlevel", "ssl", "server")),
    *(f"test_asyncio.test_{it}" for it in ("streams", "subprocess", "buffered_proto")),
]

# Each test's outcome, and what it said.
Results = dict[str, tuple[str, str]]
# Runs the runner on an event, and returns its standard error.
Launcher = Callable[[str], bytes]


def launch_natively(event: str) -> bytes:
    # As in a trustlet, the tests have no network and are not root, who could set the clock.
    command = ["unshare", "--net", "--map-user=1000", "--map-group=1000"]
    command += [sys.executable, "-I", "-S", "-B", "-u", "-Xutf8", RUNNER, event]
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as log:
        environment = {"HOME": home, "TMPDIR": home, "LC_ALL": "C", "TZ": "UTC0"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": log}
        with subprocess.Popen(command, env=environment, **streams) as child:
            try:
                child.wait(TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
        log.seek(0)
        return log.read()


def trustlet_launcher(hushfire: str, suite: Path, scratch: Path) -> Launcher:
    (scratch / "packages").mkdir()
    (scratch / "packages/test").symlink_to(suite)
    # An image's standard library has no tests, and some packages keep theirs inside.
    for inner in [*suite.parent.glob("*/test"), *suite.parent.glob("*/tests")]:
        copy = scratch / "packages" / inner.parent.name
        copy.mkdir()
        # The tests of lib2to3 read its grammar from the directory above their own.
        for path in [inner, *inner.parent.glob("*.txt")]:
            (copy / path.name).symlink_to(path)
    zygote = scratch / "zygote"
    options = ["--python", sys.executable, "--packages", scratch / "packages", "--output", zygote]
    subprocess.run([hushfire, "zygote", "build", *options], stdout=subprocess.DEVNULL, check=True)
    command = [hushfire, "run", RUNNER, "--simulate", "--zygote", zygote, "--memory", "4096"]
    command += ["--timeout", str(TIMEOUT_SECONDS), "--input"]
    return lambda event: subprocess.run([*command, event], capture_output=True, check=False).stderr


def run_module(launch: Launcher, module: str) -> Results:
    """A test that ends the process gets a second try, as the first in a new one."""
    results: Results = {}
    first, done = None, False
    while True:
        log = launch(json.dumps({"module": module, "first": first, "done": done}))
        last_words, *reports = log.decode(errors="replace").split(MARK)
        name, outcome = f"test.{module}", "failed"
        results.update({} if reports or done else {name: (outcome, last_words[-600:])})
        for report in reports:
            line, _, last_words = report.partition("\n")
            name, outcome, detail = json.loads(line)
            results[name] = (outcome, detail)
        if outcome not in ("started", "leaving"):
            return results
        results[name] = ("left out", "") if outcome == "leaving" else ("failed", last_words[-600:])
        first, done = name, name == first or outcome == "leaving"


def recorded(launch: Launcher, module: str, records: Path) -> Results:
    record = records / f"{module}.json"
    if not record.exists():
        start = time.monotonic()
        records.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(run_module(launch, module), indent=1))
        print(f"{records.name}: {module} took {time.monotonic() - start:.1f} s", file=sys.stderr)
    return json.loads(record.read_text())


def explanations() -> list[tuple[str, list[str]]]:
    """Each paragraph's reason, and its patterns: the lines that are indented."""
    paragraphs = [it.splitlines() for it in (HERE / "differences.txt").read_text().split("\n\n")]
    return [
        (
            " ".join(line for line in lines if not line.startswith(" ")),
            [line.strip() for line in lines if line.startswith(" ")],
        )
        for lines in paragraphs
    ]


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def compare(native: Results, trustlet: Results) -> bool:
    native = {name: it for name, it in native.items() if it[0] != "left out"}
    ours = {name: trustlet.get(name, ("skipped", "it was not run")) for name in native}
    print(f"CPython {sys.version.split()[0]}: {len(native)} tests need no process or network")
    for side, results in (("native", native), ("trustlet", ours)):
        counts = Counter(outcome for outcome, _ in results.values())
        skipped = len(results) - counts["passed"] - counts["failed"]
        print(
            f"{side:>10}: {counts['passed']} passed, {counts['failed']} failed, {skipped} skipped"
        )

    lost = [name for name in native if native[name][0] == "passed" != ours[name][0]]
    print(f"{len(lost)} pass only natively:")
    for reason, patterns in explanations():
        if count := sum(matches(name, patterns) for name in lost):
            print(f"{count:>6}  {reason}")
        lost = [name for name in lost if not matches(name, patterns)]
    for name in lost:
        print(f"Unexplained: {name} {ours[name][0]}\n{textwrap.indent(ours[name][1], '    ')}")
    return not lost


def modules_in(directory: Path) -> list[str]:
    return [it.name for it in pkgutil.iter_modules([str(directory)]) if it.name.startswith("test_")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hushfire", help="the program to test")
    parser.add_argument("modules", nargs="*", help="such as test_os; the default is all")
    parser.add_argument("--records", type=Path, help="keep results here, and reuse those there")
    arguments = parser.parse_args()

    suite = Path(os.__file__).with_name("test")
    names = [name for name in modules_in(suite) if name != "test_asyncio"]
    names += [f"test_asyncio.{name}" for name in modules_in(suite / "test_asyncio")]
    if "test_os" not in names:
        sys.exit(f"{sys.executable} was installed without its test suite")
    modules = arguments.modules or [name for name in names if not matches(name, LEFT_OUT)]
    with tempfile.TemporaryDirectory() as scratch:
        records = arguments.records or Path(scratch)
        launch_in_trustlet = trustlet_launcher(arguments.hushfire, suite, Path(scratch))
        native: Results = {}
        trustlet: Results = {}
        for module in modules:
            native |= recorded(launch_natively, module, records / "native")
            trustlet |= recorded(launch_in_trustlet, module, records / "trustlet")
        return 0 if compare(native, trustlet) else 1


if __name__ == "__main__":
    sys.exit(main())
