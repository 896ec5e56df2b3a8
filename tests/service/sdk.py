"""Uses the SDK against the node at the URL in its first argument, whose state is in `state`.

The others are the registry, broker, broker's key and directory of a provider that it follows.
"""

import asyncio
import sys
from pathlib import Path
from unittest import TestCase

import hushfire

raises = TestCase().assertRaisesRegex
Path("count.py").write_text("""
import hushfire_store
calls = 0
def handler(event):
    global calls
    calls += 1
    print("call", calls)
    if isinstance(event, bytes):
        return event[::-1]
    return hushfire_store.read(event).decode() if isinstance(event, str) else calls // event
""")

trust = hushfire.Trust(simulate=True)
hushfire.new_key("provider.key", simulate=True)
client = hushfire.Client(sys.argv[1], trust=trust, token=Path("state/token").read_text())
app = client.deploy("count.py", key="provider.key", store="read")
assert [app.call(1), app.call(1)] == [1, 1]
assert app.call(b"\0\xff") == b"\xff\0" and app.call(b"") == b""
with raises(hushfire.FunctionError, "ZeroDivisionError"):
    app.call(0)

caller = hushfire.Client(sys.argv[1], trust=trust)
with caller.deployment(app.hash).function("count", timeout=200).session() as session:
    assert [session.call(1) for _ in range(3)] == [1, 2, 3]
    later = session.invoke(1).receipt
with raises(hushfire.TrustError, "left state"):
    hushfire.verify_receipt(later, deployment=app.hash, trust=trust)
facts = hushfire.verify_receipt(later, deployment=app.hash, trust=trust, allow_state=True)
assert facts["earlier_calls"] == 3
with raises(ValueError, "closed"):
    session.call(1)


async def many():
    return await asyncio.gather(*(app.acall(bytes([0, number])) for number in range(20)))


assert asyncio.run(many()) == [bytes([number, 0]) for number in range(20)]

name = client.put("a.txt", b"stored")
assert app.call(name) == "stored" and caller.get(name) == b"stored"
client.remove(name)
assert app.invoke(name).status == "aborted"

functions = {"one": {"path": Path("one.py")}}
Path("one.py").write_text("def handler(event):\n print('said')\n return 1")
one = client.deploy({"name": "one", "functions": functions}, key="provider.key")
reply = one.invoke({"a": "é"})
assert reply.log == b"said\n"
proof = {"deployment": one.hash, "trust": trust, "salts": reply.salts}
facts = hushfire.verify_receipt(reply.receipt, **proof, input=reply.input, output=reply.output)
assert facts["called"] == "one" and facts["input_checked"]
with raises(hushfire.TrustError, "not for this output"):
    hushfire.verify_receipt(reply.receipt, **proof, output=b"2")
Path("receipt").write_bytes(reply.receipt)
Path("receipt.salts").write_bytes(reply.salts)

with raises(hushfire.TrustError, "simulated"):
    hushfire.Client(sys.argv[1], trust=hushfire.Trust()).deployment(app.hash)
with raises(hushfire.NodeError, "token"):
    caller.withdraw(app.hash)
client.withdraw(app.hash)
with raises(hushfire.NodeError, "no such deployment"):
    app.call(1)

*where, home = sys.argv[2:]
fleet, key = hushfire.Fleet(*where, Path(home, "auth.json")), Path(home, "provider.key")
pushed = caller.deploy("one.py", key=key, fleet=fleet)
assert pushed.call() == 1
with raises(ValueError, "provider's key"):
    caller.withdraw(pushed.hash, fleet=fleet)
caller.withdraw(pushed.hash, fleet=fleet, key=key)
with raises(hushfire.NodeError, "no such deployment"):
    for _ in range(100_000):
        pushed.call()
