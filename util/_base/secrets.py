"""Text that is safe to show: keys and passwords taken out."""

import re
from collections.abc import Iterable

MASK = "***"

# Greedy up to the last @, since people paste passwords without escaping their @, / and spaces.
_URL_PASSWORD = re.compile(r"(:/{1,2}[^:/\s]*:).*@")
_URL_TOKEN = re.compile(r"(https?://)[^:/@\s]+@", re.I)
_SECRET_PARAMETER = re.compile(
    r"((?:^|[?&;\s])[\w.-]*(?:key|password|passwd|pwd|secret|token)=)[^&;#]*", re.I
)
# A password in a connection string, a dict or a header: password='x y', "token": "x", PWD=x;
_NAMED_SECRET = re.compile(
    r"""((?:password|passwd|pwd|secret|api[_-]?key|(?:access|auth)[_-]?token)["']?\s*[:=]\s*)"""
    r"""(?:"[^"]*"|'[^']*'|[^\s,;&)}]+)""",
    re.I,
)
_KEY_SHAPE = re.compile(r"\b(?:sk-|AIza)[\w*.-]{7,}\w|(?<=Bearer )[\w*.~+/=-]{16,}")
# Anything shorter is a placeholder such as "ollama", and masking it would garble ordinary words.
_SHORTEST_SECRET = 8


def mask_key(key: str) -> str:
    """Only the end of a long key, which is enough to tell it from another."""
    return MASK + key[-4:] if len(key) >= 20 else MASK


def mask_url(url: str) -> str:
    """`url` without its password, be that before the host or in the query. A plain path stays as it is."""
    url = _SECRET_PARAMETER.sub(rf"\1{MASK}", url)
    return _URL_TOKEN.sub(rf"\1{MASK}@", _URL_PASSWORD.sub(rf"\1{MASK}@", url))


def mask_credentials(text: str) -> str:
    """`mask_secrets`, and any value that is labelled as a secret. For errors from code that we don't know."""
    return mask_secrets(_NAMED_SECRET.sub(rf"\1{MASK}", text))


def mask_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """`text` without the given secrets, passwords in URLs, or anything shaped like an API key."""
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return _KEY_SHAPE.sub(MASK, re.sub(r"\S+", lambda word: mask_url(word[0]), text))
