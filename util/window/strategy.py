"""The strategies, as shares of the room that the system prompt and the tools leave in a request."""

from dataclasses import dataclass, replace
from typing import Literal

Strategy = Literal["trim", "summarize", "retrieve", "auto"]
"""What becomes of turns that leave the window: nothing, a summary, recall, or both."""

SUMMARY_SHARE = 0.15
LARGEST_SUMMARY = 1200
# For a question that surely needs memory. Beyond its share, recall takes only what the window leaves free.
SURE_RECALL_SHARE = 0.7


@dataclass(frozen=True)
class Shares:
    summarises: bool = False
    recall_share: float = 0
    largest_recall: int = 0
    # Recall then also gets what the recent turns leave free, and outranks a long previous turn.
    recall_first: bool = False
    recalls_own: bool = True  # the session's own old messages are recalled

    def across_sessions(self) -> "Shares":
        """A strategy without recall gets that of "auto", for the user's other sessions only."""
        if self.largest_recall:
            return self
        return replace(STRATEGIES["auto"], summarises=self.summarises, recalls_own=False)

    def summary_tokens(self, room: int) -> int:
        return min(int(room * SUMMARY_SHARE), LARGEST_SUMMARY) if self.summarises else 0

    def kept_free(self, room: int) -> int:
        """What recent turns leave for recall. Other sessions alone are needed less often, and get half."""
        return min(int(room * self.recall_share / (1 if self.recalls_own else 2)), self.largest_recall)

    def recall_tokens(self, room: int, sure: bool = False) -> int:
        share = max(self.recall_share, SURE_RECALL_SHARE) if sure else self.recall_share
        return min(int(room * share), self.largest_recall)


STRATEGIES: dict[Strategy, Shares] = {
    "trim": Shares(),
    "summarize": Shares(summarises=True),
    "retrieve": Shares(recall_share=0.85, largest_recall=4000, recall_first=True),
    "auto": Shares(summarises=True, recall_share=0.3, largest_recall=2000),
}
