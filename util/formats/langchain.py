"""The history files of LangChain.js and Python LangChain, as ported code expects to open them."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from langchain_core.messages import BaseMessage, message_chunk_to_message, messages_from_dict

from longtalk.util._base import files
from longtalk.util._base.encoding import decode
from longtalk.util._base.logging import logger
from longtalk.util.backends.file.backend import FileStore
from longtalk.util.errors import FormatError
from longtalk.util.history.history import Session

# What LangChain's constructors raise for fields of the wrong shape.
MALFORMED = (ValueError, TypeError, KeyError, AttributeError)

_TYPES = {"generic": "chat", "user": "human", "assistant": "ai", "developer": "system"}
_STREAMING_FIELDS = ("tool_call_chunks", "chunk_position")


def adopt(source: Path, user_id: str, session: Session) -> None:
    """Start the session from its messages in `source`, unless it has a log already, even an empty one."""
    log = session.log
    if log.stamp() or not (messages := _read_session(source, user_id, log.session_id)):
        return
    folder = Path(log.place).parent
    with log.writing(), TemporaryDirectory(prefix=".draft-", dir=folder) as draft:
        if log.stamp():
            return
        log.clear()  # an attempt that was killed may have left stored content
        Session(FileStore(Path(draft)).log(log.session_id)).add(messages)
        # The log sorts after its stored content, so it appears last, and whole.
        for path in sorted(Path(draft).glob(f"{log.key}.*")):
            path.replace(folder / path.name)
        files.sync_folder(folder)


def read_message(form: Any) -> BaseMessage:
    """A message from the dict form of either LangChain, old or new. Raises one of `MALFORMED`."""
    kind = form["type"].strip().lower().removesuffix("messagechunk")
    kind = _TYPES.get(kind, kind)
    if kind == "remove":
        raise ValueError("an instruction to LangGraph, not something said")
    data = form["data"] if "data" in form else _old_fields(form, kind)
    dropped = ("type", "example", "usage_metadata", *_STREAMING_FIELDS)
    fields = {name: value for name, value in data.items() if value is not None and name not in dropped}
    if calls := fields.get("tool_calls"):
        fields["tool_calls"] = [
            {"id": call.get("id"), "name": call.get("name") or "", "args": call.get("args") or {}}
            for call in calls
        ]
    if kind == "ai":
        fields["usage_metadata"] = _usage(data)
    [message] = messages_from_dict([{"type": kind, "data": {"content": "", **fields}}])
    return message_chunk_to_message(message)


def _old_fields(form: dict[str, Any], kind: str) -> dict[str, Any]:
    return {"content": form["text"], "role": form.get("role") if kind == "chat" else None}


def _usage(data: dict[str, Any]) -> dict[str, Any] | None:
    """Older files have the counts only in the provider's own words."""
    metadata = data.get("response_metadata") or {}
    for usage, names in (
        (data.get("usage_metadata"), ("input_tokens", "output_tokens")),
        (metadata.get("tokenUsage"), ("promptTokens", "completionTokens")),
        (metadata.get("token_usage"), ("prompt_tokens", "completion_tokens")),
    ):
        if isinstance(usage, dict) and all(isinstance(usage.get(name), int) for name in names):
            read, written = (usage[name] for name in names)
            counts = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
            for part in ("input_token_details", "output_token_details"):
                if isinstance(details := usage.get(part), dict):
                    counts[part] = {name: n for name, n in details.items() if isinstance(n, int)}
            total = usage.get("total_tokens")
            return counts | {"total_tokens": total} if isinstance(total, int) else counts
    return None


def _read_session(source: Path, user_id: str, session_id: str) -> list[BaseMessage]:
    messages = []
    for number, form in enumerate(_session_forms(source, user_id, session_id), 1):
        try:
            messages.append(read_message(form))
        except MALFORMED:
            logger.warning(
                "Message %d of %r in %s can't be read and was skipped.", number, session_id, source
            )
    return messages


def _session_forms(source: Path, user_id: str, session_id: str) -> list[Any]:
    with files.explained("read", source):
        text = decode(source.read_bytes(), str(source)) if source.exists() else ""
    try:
        stored = json.loads(text) if text.strip() else []
        # Python's file is one conversation; that of LangChain.js holds them by user and session.
        if isinstance(stored, dict) and "messages" not in stored:
            stored = stored.get(user_id, {}).get(session_id, {}).get("messages") or []
        if isinstance(stored, list) and all("type" in form for form in stored[:1]):
            return stored
    except json.JSONDecodeError as error:
        raise FormatError(
            f"{source}, line {error.lineno}, column {error.colno}, is not valid JSON. "
            "Mend the file, or move it away to start afresh."
        ) from error
    except (*MALFORMED, RecursionError):
        pass
    raise FormatError(f"{source} is not a LangChain history. Try `longtalk import`, or use another path.")
