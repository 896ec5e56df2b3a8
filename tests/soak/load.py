"""Mixed calls, each of whose results is checked."""

import hashlib
from collections import Counter

import hushfire


class Load:
    """One thread's calls. `stored` has each file that a call has said it wrote."""

    def __init__(self, app, random, stored):
        self.app, self.random, self.stored, self.counts = app, random, stored, Counter()

    def run(self, calls):
        weights = {self.plain: 600, self.raw: 200, self.session: 50, self.failing: 50}
        weights |= {self.read: 50, self.write: 5}
        while sum(self.counts.values()) < calls:
            [kind] = self.random.choices(list(weights), list(weights.values()))
            try:
                kind()
            except hushfire.NodeError:
                self.counts["no answer"] += 1
            except hushfire.FunctionError as error:
                assert error.reply.status == "aborted", error
                self.counts["aborted"] += 1
        return self.counts

    def _check(self, found, expected):
        assert found == expected, (found, expected)
        self.counts["right"] += 1

    def plain(self):
        word = self.random.random()
        self._check(self.app.call(["echo", word]), [1, word])

    def raw(self):
        data = self.random.randbytes(int(2 ** self.random.triangular(0, 20, 0)))
        self._check(self.app.call(data), hashlib.sha256(data).digest())

    def session(self):
        session, word = self.app.session(), self.random.random()
        for number in range(1, self.random.randrange(2, 30)):
            self._check(session.call(["echo", word]), [number, word])
        # The others are left for the node to end.
        if self.random.random() < 0.9:
            session.close()

    def failing(self):
        word = str(self.random.random())
        reply = self.app.invoke(["raise", word])
        if reply.status == "aborted":
            raise hushfire.FunctionError(reply)
        self._check((reply.status, word.encode() in reply.output), ("failed", True))

    def write(self):
        text = self.random.randbytes(self.random.randrange(4096)).hex()
        self.stored.append((self.app.call(["write", text]), text))
        self.counts["right"] += 1

    def read(self):
        if self.stored:
            name, text = self.random.choice(self.stored)
            self._check(self.app.call(["read", name]), text)
