"""The strategies, as shares of the room that the system prompt and the tools leave in a request."""

from dataclasses import dataclass

from longtalk.util.errors import UsageError

SUMMARY_SHARE = 0.15
LARGEST_SUMMARY = 1200


@dataclass(frozen=True)
class Strategy:
    summarises: bool = False
    recall_share: float = 0
    largest_recall: int = 0
    # Recall then also gets what the recent turns leave free, and outranks a long previous turn.
    recall_first: bool = False

    def summary_tokens(self, room: int) -> int:
        return min(int(room * SUMMARY_SHARE), LARGEST_SUMMARY) if self.summarises else 0

    def recall_tokens(self, room: int) -> int:
        return min(int(room * self.recall_share), self.largest_recall)


STRATEGIES = {
    "trim": Strategy(),
    "summarize": Strategy(summarises=True),
    "retrieve": Strategy(recall_share=0.85, largest_recall=4000, recall_first=True),
    "auto": Strategy(summarises=True, recall_share=0.3, largest_recall=2000),
}


def strategy_named(name: str) -> Strategy:
    if name not in STRATEGIES:
        raise UsageError(f"There is no strategy {name!r}. Use one of: {', '.join(STRATEGIES)}.")
    return STRATEGIES[name]
