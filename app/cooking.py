"""The demo: a cook with a personality, and a follow-up that makes sense only with memory."""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from longtalk.util.history.history import BaseChatMessageHistory


@dataclass(frozen=True)
class Cook:
    personality: str  # the system prompt
    opening: str
    return_visit: str  # asked in its place when the history has messages
    follow_up: str  # names no dish
    picked_up: str
    stored: str


COOKS = {
    "en": Cook(
        personality="You are a cheerful home cook who loves to teach. Answer in two or three sentences.",
        opening="How do I make braised pork belly?",
        return_visit="I'm back. Which dish did I ask you about?",
        follow_up="How long should it cook?",
        picked_up="Picking up from {count} stored messages.",
        stored="Stored: {count} messages",
    ),
    "zh": Cook(
        personality="你是一位热情幽默、爱教人做菜的家常菜厨师。每次用两三句话回答。",
        opening="红烧肉怎么做？",
        return_visit="我回来了。上次我问的是哪道菜？",
        follow_up="要炖多久？",
        picked_up="接着上次的 {count} 条消息继续。",
        stored="已保存 {count} 条消息",
    ),
}


def run_demo(
    cook: Cook, history: BaseChatMessageHistory, ask: Callable[[str], object], say: Callable[[str], None]
) -> None:
    """`ask` takes one turn on `history` through the chain, and shows the answer."""
    earlier = len(history.messages)
    if earlier:
        say(cook.picked_up.format(count=earlier) + "\n")
    for question in (cook.return_visit if earlier else cook.opening, cook.follow_up):
        say(f"> {question}")
        ask(question)
        say("")

    messages = history.messages
    kinds = Counter(message.type for message in messages)
    say(
        f"{cook.stored.format(count=len(messages))} ({', '.join(f'{n} {kind}' for kind, n in kinds.items())})"
    )
    for number, message in enumerate(messages, 1):
        text = " ".join(message.text.split())
        say(f"{number:>3}. {type(message).__name__:<13} {text[:50]}{'…' * (len(text) > 50)}")


if __name__ == "__main__":
    from longtalk.app.cli.main import main

    main(["cooking", *sys.argv[1:]])
