"""Which of a user's words may become a fact. Only whole sentences do, so that no "not" is lost."""

import re
from typing import TYPE_CHECKING

from longtalk.util.log.records import typed_of

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

_REQUEST = re.compile(
    r"\s*(?:(?:please,?\s+)?remember(?:\s+that\b|\s*:|,?(?=\s+(?:i|my|we|our)\b))"
    r"|[请請]?(?:[帮幫]我)?[记記]住(?![了的没沒]))[\s:：,，!！]*",
    re.IGNORECASE,
)
_QUESTION = re.compile(r"\?(?![\w&=]+=)|？|[吗嗎][。！!\s]*$")  # a ? that opens a URL's query is none
_END = re.compile(
    r"""[。！？]+[”’」』）]*          # Chinese needs no space after its marks.
      | [.!?]+["'”’)\]]*(?=\s)
      | \n(?=\s*\n|\s*[-*•\dA-Z])   # Before a small letter, a line was only wrapped.
    """,
    re.VERBOSE,
)
_ABBREVIATION = re.compile(r"(?:\b(?:[A-HJ-Z]|Mrs?|Ms|Dr|St|Mt|Jr|Sr|Prof|approx|vs|incl|excl)|\.[A-Za-z])\Z")
_QUOTES = "\"'“”‘’「」"


def typed_text(message: "BaseMessage") -> str:
    return typed_of(message.content, message.additional_kwargs)


def asked_to_remember(typed: str) -> str:
    """What follows "Remember that" at the start of a message that is no question. Else empty."""
    request = _REQUEST.match(typed)
    rest = typed[request.end() :] if request and not _QUESTION.search(typed) else ""
    return rest if any(map(str.isalnum, rest)) else ""


def sentence_around(quote: str, typed: str) -> str:
    """The whole sentences of `typed` in which `quote` stands. Empty if it stands nowhere."""
    words = quote.strip(f"{_QUOTES}.。!！ \n").split()
    if not any(map(str.isalnum, "".join(words))):
        return ""
    # Models tidy blank space, letter case and quotation marks.
    pattern = re.sub(f"[{_QUOTES}]", f"[{_QUOTES}]", r"\s+".join(map(re.escape, words)))
    if not (found := re.search(pattern, typed, re.IGNORECASE)):
        return ""
    ends = [end.end() for end in _END.finditer(typed) if not _is_abbreviated(typed, end.start())]
    first = max((end for end in ends if end <= found.start()), default=0)
    last = min((end for end in ends if end >= found.end()), default=len(typed))
    sentence = typed[first:last].strip()
    return asked_to_remember(sentence) or sentence


def _is_abbreviated(text: str, mark: int) -> bool:
    return text[mark] == "." and bool(_ABBREVIATION.search(text[max(0, mark - 8) : mark]))
