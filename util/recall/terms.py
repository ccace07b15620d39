"""Text to search terms: stemmed words, and single characters and pairs where a script has no spaces."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import snowballstemmer

_CJK = (
    "\u1100-\u11ff\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
_UNSPACED = _CJK + "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3"  # and Thai, Lao, Burmese, Khmer
# \w leaves out combining marks, which would split Hindi, pointed Arabic and decomposed accents mid-word.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"

CJK = re.compile(f"[{_CJK}]")
UNSPACED = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(f"[{_UNSPACED}]+|(?:[^\\W_{_UNSPACED}]|[{_MARKS}])+")
_ASCII_WORD = re.compile("[A-Za-z0-9]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_LONGEST_STEMMED = 40

_STOP_WORDS = frozenset(
    """
    a about above after again all also am an and any are aren as at be because been before being below
    between both but by can could couldn d did didn do does doesn doing don down during each else few for
    from further had has have having he hello her here hers herself hey hi him himself his how i if in into
    is isn it its itself just ll m many me might more most much must my myself no nor not now of off ok okay
    on once only or other our ours out over own please re s same she should so some such t tell than thank
    thanks that the their theirs them themselves then there these they this those through to too under until
    up us ve very was wasn we were what when where which while who whom whose why will with would yes you
    your yours yourself
    """.split()  # noqa: SIM905
)
STOP_CHARACTERS = frozenset(
    "的了是在我你您他她它们这那哪个些什么吗呢吧啊呀和与或也都就还又很有没不请谁怎样为把被其之着过"
    "のはがをにへともでかねよですましたてだっいうるれこそあどな"
)
_ROLE_NAMES = frozenset({"user", "human", "assistant", "ai", "用户", "助手"})
_POINTS_BACK = re.compile(
    r"\b(it|its|that|this|these|those|they|them|their|he|him|his|she|her|there|then|one|else|more)\b"
    r"|^\W*(and|but|so|what about|how about|go on|continue)\b|[它他她这那呢]|继续|それ|その|これ|この|あれ",
    re.IGNORECASE,
)


def terms(text: str) -> list[str]:
    """Every term of a text, repeats and stop words included."""
    if text.isascii():
        return list(map(_stem, _ASCII_WORD.findall(text)))
    if not UNSPACED.search(text):
        return list(map(_stem, _WORD.findall(text)))
    return [term for term, _, _ in located_terms(text)]


def located_terms(text: str) -> Iterator[tuple[str, int, int]]:
    """Every term of a text, with its start and end."""
    for match in _WORD.finditer(text):
        start, end = match.span()
        if not UNSPACED.match(text, start, start + 1):
            yield _stem(match[0]), start, end
            continue
        for at in range(start, end):
            yield unicodedata.normalize("NFKC", text[at]), at, at + 1
            if at + 2 <= end:
                yield unicodedata.normalize("NFKC", text[at : at + 2]), at, at + 2


def keywords(text: str) -> list[str]:
    """The distinct terms that say what a text is about, in order."""
    found = (term for term, start, end in located_terms(text) if not _is_stop(text[start:end]))
    return list(dict.fromkeys(found))


def search_terms(query: str) -> list[str]:
    """The terms that a message must hold to match. Stop words count only if there is nothing else."""
    query = ends(query, each=200)
    words: dict[str, bool] = {}
    for word in _WORD.findall(query):
        if UNSPACED.match(word) and len(word) > 1:
            words |= {term: False for term, start, end in located_terms(word) if end - start == 2}
        else:
            words |= dict.fromkeys(terms(word), word.lower() in _STOP_WORDS)
    return [term for term, is_stop in words.items() if not is_stop] or list(words)


def name_term(name: str) -> str:
    """The term by which a question would name a speaker: "mary" for Mary Lee. Empty for a mere role."""
    if name.lower() in _ROLE_NAMES:
        return ""
    return next((term for term in keywords(name[:100]) if len(term) > 1), "")


def ends(text: str, each: int = 1000) -> str:
    """What is searched for of a long question. People put the point before or after what they paste."""
    return text if len(text) <= 2 * each else f"{text[:each]}\n{text[-each:]}"


def is_follow_up(question: str) -> bool:
    """Whether a question is too short to be understood without the turn before it."""
    if len(question) > 200:
        return False
    # Unspaced text gives about four terms for each word.
    words = sum(0.25 if UNSPACED.match(term) else 1 for term in keywords(question))
    return words < 1 or (words <= 3 and _POINTS_BACK.search(question) is not None)


def _is_stop(word: str) -> bool:
    return word.lower() in _STOP_WORDS or STOP_CHARACTERS.issuperset(word)


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", word)).casefold()
    if len(plain) > _LONGEST_STEMMED:
        return plain
    # A stemmer is cheap to make, and threads can't share one.
    stem: str = snowballstemmer.stemmer("english").stemWord(plain)
    return stem
