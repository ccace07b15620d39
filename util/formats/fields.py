"""The names under which programs write the same few things. This is the place to add another."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

# Names are compared in lower case, without underscores, hyphens, spaces or a closing colon.
SPEAKER = ("role", "from", "sender", "speaker", "author", "who", "sendertype", "角色", "发送者")
# These name a speaker only when their value is a role, since most things in JSON have a type or a name.
KIND = ("type", "messagetype", "kind", "source", "name", "username", "user")
IS_USER = ("iscreatedbyuser", "isuser", "fromuser", "ishuman")
IS_ASSISTANT = ("isbot", "isai", "isassistant")
BODY = (
    "content",
    "text",
    "parts",
    "fragments",
    "value",
    "message",
    "msg",
    "mes",
    "body",
    "utterance",
    "内容",
)
CALLS = ("toolcalls", "functioncall")
QUESTION = (
    *("question", "prompt", "instruction", "query", "human", "usermessage", "userinput", "request", "input"),
    *("message", "q", "问题", "问"),
    *("user", "用户"),  # last, since beside another of these they hold a name
)
ANSWER = (
    *("answer", "response", "completion", "assistant", "ai", "bot", "reply", "botresponse", "airesponse"),
    *("assistantmessage", "assistantresponse", "output", "a", "回答", "答案", "答", "助手"),
)
SYSTEM = ("system", "systemprompt", "systeminstruction")
WRAPPER = ("message", "response", "payload", "msg")

TIME = (
    *("time", "timestamp", "createdat", "createtime", "insertedat", "datetimeutc", "datetime", "created"),
    *("sentat", "senddate", "date", "ts", "时间"),
)
TITLE = ("title", "conversationname", "conversationtitle", "topic", "subject", "标题")
MODEL = ("model", "modelname", "modelslug")
ID = ("messageid", "uuid", "id")
PARENT = ("parentmessageid", "parentid", "parentuuid", "parentresponseid", "parent")
CONVERSATION_ID = ("conversationid", "sessionid", "chatid", "threadid", "session", "conversation")

_ROLE_WORDS = {
    "user": "user human me you request question prompt prompter customer q 用户 我 问",
    "assistant": "assistant ai bot model gpt chatgpt gemini bard claude grok deepseek copilot bing chatbot "
    "llm agent response answer a 助手 机器人 答",
    "system": "system 系统",
    "developer": "developer",
    "tool": "tool observation toolresult toolresponse functionresponse ipython 工具",
    "function": "function",
    "call": "functioncall toolcall",
}
ROLES = {word: role for role, words in _ROLE_WORDS.items() for word in words.split()}
# As the names of people in a script, or as a type of something else, these would be a guess.
VAGUE_ROLES = {"a", "q", "you", "agent", "request", "response", "question", "answer", "prompt"}

_SEPARATORS = re.compile(r"[\s_-]+")


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name)).lower().rstrip(".:")


def plain(name: Any) -> str:
    """A field's name or a role as it is compared; empty for what can't be either."""
    return _plain(name) if isinstance(name, str) and len(name) < 100 else ""


def by_plain_name(value: Any) -> dict[str, Any]:
    return {plain(name): each for name, each in value.items()} if isinstance(value, dict) else {}


def first(fields: Mapping[str, Any], names: Iterable[str]) -> Any:
    """The value of the first of these fields that isn't empty."""
    return next((fields[name] for name in names if fields.get(name) not in (None, "", [], {})), None)


def first_text(fields: Mapping[str, Any], names: Iterable[str]) -> str:
    """The same for a title or an id, which may be written as a number."""
    values = (fields.get(name) for name in names)
    value = next((value for value in values if type(value) in (str, int, float) and value != ""), "")
    return value if isinstance(value, str) else str(value).removesuffix(".0")
