"""A seeded random walk through one session, beside a plain list that says what the store must hold."""

import random
from contextlib import ExitStack
from itertools import count

from langchain_core.messages import AIMessage, HumanMessage

import longtalk
from tests.support.messages import texts
from tests.support.server import Call, Failure, Reply
from tests.support.talks import CLIENTS, complaints, lookup

STEPS = {
    "turn": 12,
    "failure": 2,
    "append": 2,
    "undo": 2,
    "retry": 2,
    "fork": 1,
    "pin": 1,
    "model": 2,
    "budget": 2,
}


class Walk:
    def __init__(self, seed, folder, servers):
        self.chance, self.numbers, self.servers = random.Random(seed), count(), servers
        place = self.chance.choice(
            [("memory",), ("file", folder / f"{seed}"), ("sql", folder / f"{seed}.db")]
        )
        self.store = longtalk.open_store(*place)
        self.history, self.expected = self.store.history("first"), []
        self.script, self.models, self.left_behind = [], {}, []
        self.model()
        self.budget()

    def turn(self, fails=False):
        question = self._words("question")
        self.expected += [("human", question), *self._answer(fails, question)]

    def failure(self):
        self.turn(fails=True)

    def append(self):
        message = self.chance.choice([HumanMessage, AIMessage])(self._words("elsewhere"))
        self.store.history(self.history.session_id).add_messages([message])
        self.expected.append((message.type, message.text))

    def undo(self):
        self.history.undo()
        del self.expected[self._last_question() or 0 :]

    def retry(self):
        if (index := self._last_question()) is not None:
            fails, old = self.chance.random() < 0.3, self.expected[index + 1 :]
            new = self._answer(fails, None)
            is_whole = old and old[-1][0] == "ai"
            if not fails or (new and not is_whole) or not old:
                self.expected[index + 1 :] = new

    def fork(self):
        if self.expected:
            self.left_behind.append((self.history, list(self.expected)))
            self.history = self.history.fork()

    def pin(self):
        memory = longtalk.Memory(self.history)
        memory.forget(1) if len(memory.pins) > 2 else memory.remember(f"Fact {next(self.numbers)}.")

    def model(self):
        self.name = self.chance.choice(list(self.servers))
        if self.name not in self.models:
            server = self.servers[self.name]
            server.default = lambda request: self._reply(server, request)
            self.models[self.name] = CLIENTS[self.name][1](server)

    def budget(self):
        self.options = {
            "budget": self.chance.choice([700, 1100, 2000, 3000]),
            "strategy": self.chance.choice(["trim", "summarize", "retrieve", "auto"]),
            "clock": self.chance.random() < 0.5,
        }

    def check(self):
        for history, expected in [(self.history, self.expected), *self.left_behind[-1:]]:
            messages = self.store.history(history.session_id).messages
            assert list(zip([each.type for each in messages], texts(messages), strict=True)) == expected
        faults = [(name, each) for name, server in self.servers.items() for each in complaints(server)]
        assert not faults, faults

    def _answer(self, fails, question):
        """Has the model answer, and returns the messages that this should add."""
        rounds, answer = self.chance.choice([0, 0, 0, 1, 2]), self._words("answer")
        topics = [f"soup {next(self.numbers)}" for _ in range(rounds)]
        self.script = [Reply("", "Hm.", [Call("lookup", {"topic": topic})]) for topic in topics]
        self.script.append(
            Failure(401, "Invalid API key") if fails else Reply(answer, "Let me think.", piece_chars=400)
        )
        chain = longtalk.create_chain(self.models[self.name], self.history, tools=[lookup], **self.options)
        try:
            if self.chance.random() < 0.5:
                chain.invoke(question) if question else chain.regenerate()
            else:
                list(chain.stream(question) if question else chain.stream_regenerate())
        except longtalk.ModelError as error:
            assert fails and "API key" in str(error)
        assert self.script == []
        steps = [step for topic in topics for step in (("ai", ""), ("tool", lookup.func(topic)))]
        return steps + [("ai", answer)] * (not fails)

    def _reply(self, server, request):
        is_summary = "running summary" in server.transcript(request)[0][1]
        return Reply("They spoke of soups, and of lockers.") if is_summary else self.script.pop(0)

    def _words(self, label):
        words = self.chance.choices(
            ["soup", "locker", "红烧肉", "salt", "hotel"], k=self.chance.choice([3, 30, 120])
        )
        return " ".join([label, str(next(self.numbers)), *words])

    def _last_question(self):
        return max((index for index, (role, _) in enumerate(self.expected) if role == "human"), default=None)


def walk(seed, steps, folder):
    """Checks the store and the mocks after each step, and returns how many requests were sent."""
    with ExitStack() as stack:
        names = random.Random(seed).sample(list(CLIENTS), 4)
        servers = {name: stack.enter_context(CLIENTS[name][0]()) for name in names}
        walker = Walk(seed, folder, servers)
        for step in walker.chance.choices(list(STEPS), list(STEPS.values()), k=steps):
            getattr(walker, step)()
            walker.check()
        return sum(len(server.requests) for server in servers.values())
