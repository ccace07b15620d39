"""What kind of thing a passage says, whatever its subject. The index keeps a bit for each trait.

The patterns are closed classes of English and Chinese grammar, such as pronouns and words of time. Changing
one needs a new version of the index.
"""

import re
import zlib
from enum import IntFlag


class Trait(IntFlag):
    ASKS = 1  # it ends on a question
    PREFERS = 2  # a sentence that is no question tells of a liking, a dislike or a standing rule
    CHANGES = 4  # or says that something is no longer as it was
    COUNTED = 8  # or holds a number
    FOREIGN = 16  # it is not in English


_QUESTION = re.compile(r"(?:^|(?<=[.!?。！？\n]))[^.!?。！？\n]*[?？]")
_PREFERS = re.compile(
    r"\b(?:prefer|favou?rite|dislik|avers|avoid|allerg|intoleran|refus)"
    r"|\b(?:i|we)(?:'m|'re| am| are| \w+ly| do)? "
    r"(?:like|love|enjoy|hate|only|always|never|not|don't|can't|cannot|won't)\b"
    r"|^(?:please )?(?:always|never)\b"
    r"|喜欢|讨厌|[最偏不]爱|爱[吃喝看好]|偏好|过敏|习惯|从不|不[吃喝能想]|受不了|忌口"
)
_CHANGES = re.compile(
    r"\b(?:now|no longer|any ?more|instead|new|actually|correction"
    r"|(?:mov|switch|chang|replac|updat|cancell?|stopp|start|join|postpon|reschedul)ed"
    r"|quit|sold|bought|left|became|beg[au]n|(?:gave|given|took|taken) (?:up|over))\b"
    r"|现在|不再|已经|以后|其实|[改换搬辞戒]|[了啦][。！!，,]"
)
_COUNTED = re.compile(
    r"\d|\b(?:two|three|four|five|six|seven|eight|nine|ten|twice|dozen|hundred|thousand)\b|[两二三四五六七八九十百千万]"
)
_LATIN_WORD = re.compile(r"[a-zà-ÿ]+")
_OTHER_LETTER = re.compile(r"[^\W\d_a-zà-ÿ]")
_ENGLISH = frozenset(
    "the and of to is it you that this for with my i we what how are was have not be on at can".split()  # noqa: SIM905
)
_WORDS_TO_TELL = 8  # fewer may be English, though none of them is among its commonest


def traits_of(text: str) -> int:
    text = text.lower().replace("’", "'")
    asks = "?" in text or "？" in text
    told = _QUESTION.sub("", text) if asks else text
    found = {
        Trait.ASKS: "?" in text[-200:] or "？" in text[-200:],
        Trait.PREFERS: _PREFERS.search(told),
        Trait.CHANGES: _CHANGES.search(told),
        Trait.COUNTED: _COUNTED.search(told),
        Trait.FOREIGN: is_foreign(text),
    }
    return sum(trait.value for trait, is_found in found.items() if is_found)


def is_foreign(text: str) -> bool:
    """Whether a text is in another script, or runs on without any of the commonest English words."""
    words = _LATIN_WORD.findall(text[:400].lower())
    return is_other_script(text) or (len(words) >= _WORDS_TO_TELL and _ENGLISH.isdisjoint(words))


def is_other_script(text: str) -> bool:
    """Whether a text is mostly not in Latin letters."""
    text = text[:400].lower()
    return not text.isascii() and len(_OTHER_LETTER.findall(text)) > len(_LATIN_WORD.findall(text))


def fingerprint(text: str) -> int:
    """The same for texts that differ only in case or spacing."""
    return zlib.crc32(" ".join(text.lower().split()).encode(errors="surrogatepass"))
