"""How much of each prompt repeats the beginning of the one before, which is what providers can cache.

python -m tests.benchmarks.prompt_cache
"""

import random
import tempfile
from datetime import datetime, timedelta
from unittest.mock import patch

from longtalk import create_chain, open_store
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
FACTS, TURNS_A_FACT, TURNS_A_SITTING = 10, 100, 20


def measure(strategy, language, budget, turn_tokens, turns, scope):
    """Under scope "user" there are facts, new ones are said now and then, and the clock tells of pauses."""
    words, began = random.Random(0), datetime.now().astimezone() - timedelta(days=turns)

    def text(*_, size=turn_tokens // 2):
        return "".join(words.choices(VOCABULARY[language], k=size))

    with (
        MockServer(window=budget, default=text) as server,
        MockServer(default=lambda _: text(size=500)) as summariser,
        tempfile.TemporaryDirectory() as folder,
        patch("longtalk.util.log.records.datetime", wraps=datetime) as clock,
    ):
        clock.now.return_value = began
        user = open_store("file", folder).user("ann")
        for _ in range(FACTS):
            user.facts.add(text(size=5))
        options = {"strategy": strategy, "budget": budget, "scope": scope}
        chain = create_chain(model_at(server), user.history(), summary_model=model_at(summariser), **options)
        for turn in range(turns):
            clock.now.return_value = began + timedelta(days=turn // TURNS_A_SITTING, minutes=turn)
            is_fact = turn % TURNS_A_FACT == TURNS_A_FACT // 2
            chain.invoke(f"Remember that {text(size=5)}" if is_fact else text())
    prompts = ["\n".join(each["content"] for each in request["messages"]) for request in server.requests]
    assert not server.rejections
    assert any("(Sent " in prompt for prompt in prompts) == (scope == "user")
    recalls = sum("<recalled>" in prompt for prompt in prompts)
    return f"{reused_share(prompts, count_tokens):.1%}, recall in {recalls} turns"


if __name__ == "__main__":
    print("| Strategy | Text | Budget | Tokens a turn | Turns | Repeated | With facts and the clock |")
    print("|---" * 7 + "|")
    for run in RUNS:
        print("|", " | ".join(map(str, (*run, measure(*run, "session"), measure(*run, "user")))), "|")
