"""How much of each prompt repeats the beginning of the one before, which is what providers can cache.

python -m tests.benchmarks.prompt_cache
"""

import random
import tempfile

from longtalk.app.chain import create_chain
from longtalk.util.history import open_history
from tests.support.server import MockServer, count_tokens
from tests.support.wire import model_at, reused_share

chance = random.Random(0)
VOCABULARY = {
    "English": ["".join(chance.choices("bdfgklmnprstaeiou", k=6)) + " " for _ in range(2000)],
    "Chinese": [chr(code) for code in range(0x4E00, 0x4E00 + 2000)],
}
# strategy, language, budget, tokens a turn, turns
RUNS = [
    ("trim", "English", 4000, 100, 200),
    ("trim", "Chinese", 4000, 100, 200),
    ("auto", "English", 16_000, 100, 600),
    ("auto", "English", 16_000, 600, 200),
]


def measure(strategy, language, budget, turn_tokens, turns):
    def text(*_):
        return "".join(chance.choices(VOCABULARY[language], k=turn_tokens // 2))

    with (
        MockServer(window=budget, default=text) as server,
        MockServer(default=lambda _: "".join(chance.choices(VOCABULARY[language], k=500))) as summariser,
        tempfile.TemporaryDirectory() as folder,
    ):
        history = open_history("file", "s", folder)
        chain = create_chain(
            model_at(server), history, strategy=strategy, budget=budget, summary_model=model_at(summariser)
        )
        filled_at, recalls = None, 0
        for turn in range(turns):
            question = text()
            chain.invoke(question)
            recalls += server.requests[-1]["messages"][-1]["content"] != question
            if filled_at is None and len(server.requests[-1]["messages"]) < 2 * turn + 2:
                filled_at = turn
    prompts = ["\n".join(each["content"] for each in request["messages"]) for request in server.requests]
    whole, full = (reused_share(prompts[start:], count_tokens) for start in (0, filled_at))
    return len(server.rejections), f"{whole:.0%}", f"{full:.0%}", f"{recalls} of {turns - filled_at}"


if __name__ == "__main__":
    print("| Strategy | Text | Budget | Turn size | Turns | Rejected | Repeated | Once full | Recall fired |")
    print("|---" * 9 + "|")
    for run in RUNS:
        print("|", " | ".join(map(str, (*run, *measure(*run)))), "|")
