"""What the form of a message says, whatever its subject. The patterns are for English and Chinese."""

import re
from typing import NamedTuple

LONG_MESSAGE = 400  # characters; a longer one is mostly something pasted


class Wording(NamedTuple):
    own: bool  # "my", "our"
    first_person: bool  # "I", "we"
    definite: bool  # "the dashboard" is one that both know of
    looks_back: bool  # it has a past tense, or a word such as "remember"
    wants_advice: bool  # the best answer depends on the user's tastes
    wants_number: bool  # "how many", "how long"
    task: bool  # it opens as an order or a textbook's question does
    to_assistant: bool  # "you said" asks for the assistant's words; "can you" doesn't


_CHINESE_I = "(?<![帮给诉教替])[我咱私僕]"
_PATTERNS = {
    "own": rf"\b(?:my|mine|our|ours)\b|{_CHINESE_I}",
    "first_person": rf"(?<!how do )(?<!how can )\b(?:i|we)\b|\bfor (?:me|us)\b|{_CHINESE_I}",
    "definite": r"\b(?:the|that|this|those) [a-z]|[那这][个些次家位本]",
    "looks_back": r"\b(?:did|was|were|had|(?:have|has) (?:i|we|you)|(?:i|we|you) \w+ed|said|told|gave"
    r"|ago|earlier|before|again|so far|remember|remind|recall|recap)\b"
    r"|[了过]|之前|以前|上次|刚才|记得|曾|当时|那[个次家天]|来着",
    "wants_advice": r"\b(?:recommend|suggest|advi[cs]e|recipe|suit)"
    r"|\b(?:ideas?|tips|options|best|good \w+|plan|some|(?:should|(?<!how )can) (?:i|we)|looking for)\b"
    r"|\bto (?:do|see|eat|buy|try|visit|watch|read)\b|推荐|建议|规划|计划|值得|适合|(?:什么|哪|比较).{0,4}好",
    "wants_number": r"\bhow (?:many|much|long|often)\b|多少|几",
    "task": r"^\W*(?:please |can you |could you )?(?:write|translate|explain|define|convert|solve|prove"
    r"|calculate|compare|implement|fix|draft|list|make|create|generate"
    r"|how (?:do|does|can|to)|why (?:is|are|do|does)|what(?:'s| is| are) an?)\b"
    r"|^\W*(?:请|帮我|给我)?(?:写|解释|介绍|列出|讲|求|解|计算|翻译|用|把)|什么是|为什么|怎么(?!样)|如何\w",
    "to_assistant": r"\byour\b|\b(?:did|have) you\b"
    r"|(?<!can )(?<!could )(?<!would )(?<!will )(?<!do )(?<!thank )(?<!are )\byou\b"
    r"(?! (?:can|could|would|recommend|suggest)\b|'d)|[你您](?![能可好知还记是有觉])|あなた",
}
_COMPILED = [re.compile(_PATTERNS[name]) for name in Wording._fields]
_SMALL_TALK = re.compile(
    r"(?:\b(?:hi|hello|hey|there|good|morning|afternoon|evening|night|day|bye|goodbye|see you|later"
    r"|how are you|thanks?(?: you)?|thx|cheers|(?:so|very) much|a lot|sorry|never mind|no problem"
    r"|ok|okay|alright|got it|i see|cool|great|nice|perfect|awesome|sounds|wow|oh|lol|(?:ha)+|hmm+"
    r"|yes|yeah|yep|sure|no|nope|right|fine|exactly|agreed|understood|will do|makes sense|fair enough"
    r"|really|very|helpful|useful|brilliant|excellent|amazing|lovely|(?:i )?appreciate[d]?|for (?:the|your)"
    r"|how's it going|what's up|again|have a|(?:that|it|this)(?:'s| is| was)?|(?:help|work)(?:s|ed)?)\b"
    r"|[你您]好|[早晚]上好|[早晚]安|再见|拜拜|谢谢[你您]?|多谢|非常|感谢|辛苦|收到|明白|知道|没事|不错"
    r"|没问题|可以|厉害|有道理|有用|帮助|[是对行懂真]"
    r"|[太很]?[好棒]|[嗯哦哈嗨的了啦啊呀]|こんにちは|ありがとう|[\W_])*+"
)
_TALK = re.compile(
    r"\b(?:(?:talk|chat|discuss|mention|ask|remember|remind|recall|recap|conversation)(?:s|t?ed|t?ing)?|say|said|told)\b"
    r"|聊[天到]?|讨论|[谈说提][到起]?(?=[了过的])|记得|告诉|来着|啥",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?:[^.!?。！？\n]|[.!?](?=\w))+[.!?。！？]*")


def wording_of(text: str) -> Wording:
    text = text.lower().replace("’", "'")
    return Wording(*(pattern.search(text) is not None for pattern in _COMPILED))


def is_small_talk(text: str) -> bool:
    """Whether a message is nothing but greetings, thanks and nods."""
    return len(text) < 100 and _SMALL_TALK.fullmatch(text.lower().replace("’", "'")) is not None


def without_talk(text: str) -> str:
    """The text without its words for talking and remembering, which are seldom in what is asked for."""
    return _TALK.sub(" ", text)


def point_of(text: str) -> str:
    """The sentences that ask, among the first and the last two. Failing those, a long text's two ends."""
    sentences = [each.strip() for each in _SENTENCE.findall(text) if each.strip()]
    if len(sentences) < 2:
        return text
    outer = list(dict.fromkeys(sentences[:2] + sentences[-2:]))
    if asking := [each for each in outer if each.endswith(("?", "？"))]:
        return " ".join(asking)
    return text if len(text) <= LONG_MESSAGE else f"{sentences[0]} {sentences[-1]}"
