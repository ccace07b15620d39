"""One entry in a list of turns, whatever its program calls the speaker and the text."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from longtalk.util.formats import fields as names
from longtalk.util.formats.conversation import ATTACHMENT, NOT_DIALOGUE, REASONING, Skipped
from longtalk.util.formats.fields import by_plain_name, first, first_text, plain

Form = dict[str, Any]  # a message in OpenAI's form, or LangChain's

_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function", "chat", "generic", "remove")
_THOUGHTS = ("think", "thinking", "reasoning")
_MEDIA = re.compile("image|file|audio|video|document|inlinedata")
# Open WebUI writes the model's reasoning at the start of its reply.
_FOLDED_REASONING = re.compile(r'\s*<details type="reasoning".*?</details>\s*', re.S)


class Turn(NamedTuple):
    fields: dict[str, Any]  # by their plain names
    speaker: str  # as written; empty for a question with its answer
    role: str | None  # None if the speaker is not known

    @property
    def time(self) -> Any:
        time = first(self.fields, names.TIME)
        if "datetimeutc" in self.fields and time == self.fields["datetimeutc"]:
            return time if re.search(r"Z|[+-]\d\d:\d\d$", str(time)) else f"{time}Z"
        date = self.fields.get("date")
        return f"{date} {time}" if date and re.match(r"\d\d?:", str(time)) else time


def as_turn(entry: Any, speakers: Mapping[str, str]) -> Turn | None:
    """The entry as a turn, if it has a speaker and a text, or a question and an answer.

    `speakers` holds the roles that the user gave to names, by plain name.
    """
    if isinstance(entry, list) and len(entry) == 2 and plain(entry[0]) in names.ROLES:
        entry = {"type": entry[0], "content": entry[1]}
    if not (fields := _unwrapped(by_plain_name(entry), speakers)):
        return None
    if _is_langchain(fields):
        return Turn(fields | {"type": plain(fields["type"])}, "", "langchain")
    has_body = not fields.keys().isdisjoint((*names.BODY, *names.CALLS)) or _has_media(fields)
    turn = _with_speaker(fields, speakers) if has_body else None
    # In llm's logs, the prompt that carries a tool's result is empty.
    has_question = isinstance(first(fields, names.QUESTION), str) or "prompt" in fields
    if has_question and (not turn or turn.role in (None, "user")):
        is_unanswered = not turn and any(fields.get(name, ()) in (None, "") for name in names.ANSWER)
        if is_unanswered or type(first(fields, names.ANSWER)) in (str, int, float):
            return Turn(fields, "", "pair")
    return turn


def forms_of(turn: Turn, skipped: Skipped) -> Iterator[Form]:
    """The messages in a turn: one, or more where it holds an answer or a tool's result too."""
    fields = turn.fields
    if turn.role == "langchain":
        yield {name: fields[name] for name in ("type", "data", "role", "text") if name in fields}
    elif turn.role == "pair":
        yield from _pair(fields, skipped)
    elif fields.get("isthought"):
        skipped[REASONING] += 1
    elif turn.role == "call":
        yield {"role": "assistant", "tool_calls": _calls_in(first(fields, names.BODY))}
    else:
        yield from _spoken(turn, skipped)


def _unwrapped(fields: dict[str, Any], speakers: Mapping[str, str]) -> dict[str, Any]:
    if "lc" in fields and isinstance(path := fields.get("id"), list) and "kwargs" in fields:  # from dumpd
        return {"type": re.sub("Message(Chunk)?$", "", str(path[-1:] and path[-1])), "data": fields["kwargs"]}
    for name in names.WRAPPER:
        inner = fields.get(name)
        if isinstance(inner, str) and inner.startswith('{"type"') and not first(fields, names.SPEAKER):
            inner = _parsed(inner)  # a row of LangChain's SQL table
        if (inner := by_plain_name(inner)) and (_is_langchain(inner) or _with_speaker(inner, speakers)):
            return {other: value for other, value in fields.items() if other != name} | inner
    return fields


def _is_langchain(fields: dict[str, Any]) -> bool:
    kind = plain(fields.get("type")).removesuffix("messagechunk")
    if "data" in fields:
        data = fields["data"]
        return bool(kind) and isinstance(data, dict) and (kind in _LANGCHAIN_TYPES or "content" in data)
    return kind == "generic" and "text" in fields


def _with_speaker(fields: dict[str, Any], speakers: Mapping[str, str]) -> Turn | None:
    for name in (*names.IS_USER, *names.IS_ASSISTANT):
        if (flag := str(fields.get(name)).lower()) in ("true", "false", "1", "0"):
            is_user = (flag in ("true", "1")) == (name in names.IS_USER)
            return Turn(fields, name, "user" if is_user else "assistant")
    unknown = ""
    for name in (*names.SPEAKER, *names.KIND):
        if (value := fields.get(name)) is None:
            continue
        said = first_text(value if isinstance(value, dict) else {"name": value}, ("role", "name"))
        word = plain(said)
        if word in speakers:
            return Turn(fields, said, speakers[word])
        if word in names.ROLES and (word not in names.VAGUE_ROLES or _is_meant(word, name)):
            return Turn(fields, said, names.ROLES[word])
        if name in names.SPEAKER:
            unknown = unknown or said.strip()
            if name == "role" and unknown:
                break
    if not unknown and isinstance(parts := fields.get("fragments"), list):  # DeepSeek names no speaker
        is_request = any(plain(by_plain_name(part).get("type")) == "request" for part in parts)
        return Turn(fields, "fragments", "user" if is_request else "assistant")
    return Turn(fields, unknown, None) if unknown else None


def _is_meant(word: str, field: str) -> bool:
    """Whether a word that could be anything is a role here. "A" and "You" never say which side they are."""
    return word not in ("a", "q", "you") and (field in names.SPEAKER or word in ("question", "answer"))


def _has_media(fields: dict[str, Any]) -> bool:
    return any(name.startswith(("drive", "inline")) for name in fields)  # Google AI Studio


def _pair(fields: dict[str, Any], skipped: Skipped) -> Iterator[Form]:
    for earlier in fields["history"] if isinstance(fields.get("history"), list) else ():
        if isinstance(earlier, list):  # as Alpaca's data has it
            said = zip(("user", "assistant"), earlier, strict=True)
            yield from ({"role": role, "content": text} for role, text in said)
    yield from map(_result, fields.get("toolresults") or ())
    texts = [first(fields, names.QUESTION), fields.get("instruction") and fields.get("input")]
    if question := "\n\n".join(filter(None, [*texts, *_file_notes(fields, skipped)])):
        yield {"role": "user", "content": question}
    answer, calls = first(fields, names.ANSWER), fields.get("toolcalls")
    if answer is not None or calls:
        model = first_text(fields, names.MODEL)
        yield {"role": "assistant", "content": answer, "tool_calls": calls, "model": model}


def _result(result: dict[str, Any]) -> Form:
    output, call_id = result.get("response", result.get("output")), first_text(result, ("tool_call_id", "id"))
    return {"role": "tool", "content": output, "name": result.get("name"), "tool_call_id": call_id}


def _spoken(turn: Turn, skipped: Skipped) -> Iterator[Form]:
    fields, body = turn.fields, first(turn.fields, names.BODY)
    form = {
        "role": turn.role or turn.speaker,
        "name": first_text(fields, ("name", "toolname")) if fields.get("name") != turn.speaker else "",
        "model": first_text(fields, names.MODEL),
        "tool_calls": fields.get("toolcalls"),
        "tool_call_id": first_text(fields, ("toolcallid", "callid", "tooluseid")),
        "function_call": fields.get("functioncall"),
        "reasoning_content": fields.get("reasoningcontent"),
        "refusal": fields.get("refusal"),
    }
    if isinstance(body, dict) and turn.role not in ("tool", "function"):
        body = first(by_plain_name(body), names.BODY) or body
    if isinstance(body, str) and (reasoning := _FOLDED_REASONING.match(body)):
        skipped[REASONING] += 1
        body = body[reasoning.end() :]
    # Blocks under `role` and `content` are a provider's own, and stay as they came.
    is_native = ("role" in fields or "type" in fields) and body is fields.get("content")
    notes = _file_notes(fields, skipped)
    if isinstance(body, list) and not is_native:
        yield from _parts(form, [*body, *notes], skipped)
    elif notes and isinstance(body, str | None):
        yield form | {"content": "\n\n".join(filter(None, [body, *notes]))}
    else:
        yield form | {"content": body}


def _parts(form: Form, parts: list[Any], skipped: Skipped) -> Iterator[Form]:
    """Text, calls and results that a program keeps in one turn, as the messages that a model expects."""
    texts: list[str] = []
    calls: list[Any] = list(form["tool_calls"] or ())
    for each in parts:
        part = by_plain_name(each) or {"text": each}
        kind, text = plain(part.get("type")), first(part, ("text", "content", "value"))
        text = text.get("value") if isinstance(text, dict) else text
        call, result = first(part, ("functioncall", "toolcall")), part.get("functionresponse")
        if kind in _THOUGHTS or part.get("thought") or part.get("think"):
            skipped[REASONING] += 1
        elif call or result:
            calls += [call] if call else []
            if result or "output" in call:
                if texts or calls:
                    yield form | {"content": "\n\n".join(texts), "tool_calls": calls}
                texts, calls = [], []
                yield _result(result or call)
        elif isinstance(text, str):
            texts.append(text)
        elif _MEDIA.search(kind or " ".join(part)):
            skipped[ATTACHMENT] += 1
            texts.append("[file not imported]")
        else:
            skipped[NOT_DIALOGUE] += 1
    if texts or calls:
        yield form | {"content": "\n\n".join(texts), "tool_calls": calls}


def _file_notes(fields: dict[str, Any], skipped: Skipped) -> list[str]:
    files = first(fields, ("files", "attachments", "attachedfiles", "promptfragments")) or [{}] * _has_media(
        fields
    )
    notes = []
    for file in files if isinstance(files, list) else ():
        name = first_text(by_plain_name(file), ("filename", "name", "path"))
        skipped[ATTACHMENT] += 1
        notes.append(f"[file not imported: {name}]" if name else "[file not imported]")
    return notes


def _calls_in(body: Any) -> list[Any]:
    """ShareGPT writes a call, or several, as JSON in a turn's text."""
    calls = _parsed(body) if isinstance(body, str) else body
    calls = calls if isinstance(calls, list) else [calls]
    is_whole = all(isinstance(call, dict) and "name" in call for call in calls)
    return calls if is_whole else [{"name": "tool", "arguments": body}]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
