"""Takes a cluster through one fault after another, under load: `faults.py PROGRAMS TOOLS`."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import TestCase

import hushfire
from cluster import nomad, running
from cluster.hosts import run, wait_for
from cluster.node import BALANCER
from load import MAX_CALL_SECONDS, Counter, Load, checked_call

COUNTER = Path(__file__).with_name("counter.py")
LATER = Path("later").resolve()
LATER_MONITOR = LATER / "monitor"

raises = TestCase().assertRaisesRegex
in_background = ThreadPoolExecutor().submit


def make_later_release(programs):
    """Its monitor differs in its version, and so in every digest."""
    LATER.mkdir()
    for name in "hushfire", "firecracker", "jailer":
        shutil.copy(programs / name, LATER)
    run(programs / "hushfire", "image", LATER_MONITOR)
    monitor = LATER_MONITOR.read_bytes()
    later = monitor.replace(b"hushfire-monitor 0", b"hushfire-monitor 9", 1)
    LATER_MONITOR.write_bytes(later)
    (LATER / "hushfire").write_bytes((programs / "hushfire").read_bytes().replace(monitor, later))


def find(deployment, url=BALANCER):
    return hushfire.Client(url, trust=trust).deployment(deployment)


def served(node):
    return node.metric("call_seconds_count")


def rises_on_all(what, count):
    before = {node: count(node) for node in cluster.nodes}
    wait_for(f"all nodes to {what}", lambda: all(count(it) > before[it] for it in before))


def all_serve():
    rises_on_all("serve", served)


def session_on(node, function):
    """Through the balancer. With no other load, the metrics tell where a session is."""

    def attempt():
        counter, before = Counter(function), served(node)
        counter.call()
        return served(node) > before and counter

    return wait_for(f"a session on {node.name}", attempt)


def ends_with_an_error(counter, fault):
    """The session's call is under way at the fault, and is not run again elsewhere."""
    counter.call()
    call = in_background(counter.call, seconds=15)
    load.settle()
    fault()
    with raises(hushfire.NodeError, BALANCER):
        call.result(MAX_CALL_SECONDS)


def kill(node, counter):
    ends_with_an_error(counter, node.kill)
    wait_for("its restart", lambda: node.allocation()["TaskStates"]["serve"]["Restarts"])
    wait_for("it to be back", lambda: node.metric("ready"))
    all_serve()


def cut_off(node, counter):
    ends_with_an_error(counter, node.host.cut_off)
    wait_for("the balancer to notice", lambda: not node.in_rotation())
    load.settle()
    node.host.reconnect()
    cluster.wait_until_ready()
    all_serve()


def drain(node, counter):
    # It is still running when the node is told to stop.
    call = in_background(counter.call, seconds=4)
    load.settle()
    cluster.remove_node(node)
    call.result()


def failures(node, source):
    return node.metric(f'follow_failures_total{{source="{source}"}}')


def broker_down():
    cluster.daemons["broker"].stop()
    rises_on_all("notice", lambda node: failures(node, "broker"))
    all_serve()
    assert all(node.metric("ready") for node in cluster.nodes)


def registry_down():
    cluster.daemons["registry"].stop()
    all_serve()
    assert all(node.metric("ready") for node in cluster.nodes)


def altered_registry(node):
    """The node loses its state directory, and so has to pull again."""
    blobs = cluster.directory.glob("registry/**/blobs/**/data")
    zygote = max(blobs, key=lambda it: it.stat().st_size)

    def flip_a_bit():
        with zygote.open("r+b") as blob:
            middle = blob.seek(zygote.stat().st_size // 2)
            byte = blob.read(1)[0]
            blob.seek(middle)
            blob.write(bytes([byte ^ 1]))

    flip_a_bit()
    state = next(cluster.directory.glob(f"{node.name}/alloc/*/serve/local/state"))
    state.rename(state.with_name("lost"))
    node.kill()
    wait_for("it to notice", lambda: "of the zygote image is damaged" in node.log())
    wait_for("it to listen", lambda: failures(node, "registry"))
    assert not node.metric("ready")
    with raises(hushfire.NodeError, "failed at the registry"):
        find(load.function.hash, node.url)
    flip_a_bit()
    wait_for("it to be back", lambda: node.metric("ready"))
    all_serve()


def add():
    cluster.add_node()
    cluster.wait_until_stable()
    all_serve()


def releases():
    """The launch digests in the receipts of all nodes."""
    deployment = load.function.hash
    receipts = [checked_call(find(deployment, node.url)).receipt for node in cluster.nodes]
    facts = [hushfire.verify_receipt(it, deployment=deployment, trust=trust) for it in receipts]
    return {digest for it in facts for digest in it["measurements"]}


def keys_given():
    return cluster.daemons["broker"].log.read_text().count("hushfire: gave ")


def unlisted_release():
    """The broker can check this release, but the deployment does not list it."""
    before, refusal = releases(), "the listed deployment does not accept this monitor"
    given = keys_given()
    cluster.submit(LATER, healthy_deadline="5s")
    wait_for("a refusal", lambda: any(refusal in node.log() for node in cluster.nodes))
    wait_for("the rollout to fail", lambda: "failed" in cluster.rollouts())
    cluster.wait_until_stable()
    assert keys_given() == given + 1, "only the node that took its place again has had a key"
    assert sum(refusal in node.log() for node in cluster.nodes) == 1
    assert releases() == before


def upgrade():
    before, earlier = releases(), load.function.hash
    load.function = find(cluster.deploy(COUNTER, "--release", LATER_MONITOR, "--keep-previous"))
    load.settle()
    cluster.withdraw(earlier)
    cluster.submit(LATER)
    cluster.wait_until_stable()
    all_serve()
    after = releases()
    assert len(after) == 1 and after != before, (before, after)


programs, tools = map(Path, sys.argv[1:])
make_later_release(programs)
trust = hushfire.Trust(simulate=True, releases=[LATER_MONITOR])
with running.start(programs, tools, 3, ["--poll=1", "--vcpus=3"], [LATER_MONITOR]) as cluster:
    deployment = cluster.deploy(COUNTER)
    cluster.wait_until_ready()
    with raises(OSError, "403"):
        nomad.fetch(f"{BALANCER}/metrics")
    function = find(deployment)
    first, second, third = [(node, session_on(node, function)) for node in cluster.nodes]
    with Load(function) as load:
        with load.phase("Steady"):
            all_serve()
        with load.phase("Kill a node", may_fail=["session"]):
            kill(*first)
        with load.phase("Cut one off", may_fail=["session"]):
            cut_off(*second)
        with load.phase("Broker down"):
            broker_down()
        cluster.daemons["broker"].start()
        with load.phase("Registry down"):
            registry_down()
        cluster.daemons["registry"].start()
        with load.phase("Altered registry", may_fail=["session"]):
            altered_registry(cluster.nodes[0])
        with load.phase("Drain one", may_fail=["session"]):
            drain(*third)
        with load.phase("Add one"):
            add()
        with load.phase("Unlisted release", may_fail=["session"]):
            unlisted_release()
        with load.phase("Upgrade all", may_fail=["session"]):
            upgrade()
