"""A Hugging Face tokenizer, in llama.cpp's terms.

llama.cpp doesn't run a tokenizer's description: it knows each way of splitting text by name. With a wrong
name the model still loads and answers nonsense, so anything but an exact match is refused.
"""

from dataclasses import dataclass
from typing import Any

from gguf import GGUFWriter, TokenType

_DIGITS = {"type": "Digits", "individual_digits": True}
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
_SPLITTERS = {"smollm": [_DIGITS, _BYTES], "gpt-2": [_BYTES]}
_BPE_VARIANTS = ("byte_fallback", "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")


@dataclass(frozen=True)
class Vocabulary:
    splitter: str
    tokens: list[str]
    kinds: list[TokenType]
    merges: list[str]
    begin: int
    end: int

    def write(self, writer: GGUFWriter) -> None:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self.splitter)
        writer.add_token_list(self.tokens)
        writer.add_token_types(self.kinds)
        writer.add_token_merges(self.merges)
        writer.add_bos_token_id(self.begin)
        writer.add_eos_token_id(self.end)
        writer.add_add_bos_token(False)


def read_vocabulary(tokenizer: dict[str, Any], settings: dict[str, Any], size: int) -> Vocabulary | None:
    """From tokenizer.json and tokenizer_config.json. None if llama.cpp would split text differently."""
    splitter = _splitter(tokenizer)
    if not splitter or settings.get("add_bos_token"):
        return None
    tokens, kinds = [f"[PAD{number}]" for number in range(size)], [TokenType.UNUSED] * size
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = text, TokenType.NORMAL
    for added in tokenizer.get("added_tokens", []):
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = TokenType.CONTROL if added.get("special") else TokenType.USER_DEFINED
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    begin, end = (
        tokens.index(token if isinstance(token, str) else token["content"])
        for token in (settings.get("bos_token") or settings["eos_token"], settings["eos_token"])
    )
    return Vocabulary(splitter, tokens, kinds, merges, begin, end)


def _splitter(tokenizer: dict[str, Any]) -> str | None:
    model = tokenizer["model"]
    if model.get("type") != "BPE" or any(model.get(variant) for variant in _BPE_VARIANTS):
        return None
    # A ByteLevel post-processor only adjusts offsets; the others add tokens.
    if tokenizer.get("normalizer") or (tokenizer.get("post_processor") or _BYTES)["type"] != "ByteLevel":
        return None
    declared = tokenizer.get("pre_tokenizer") or {}
    steps = [
        {key: value for key, value in step.items() if key != "trim_offsets"}
        for step in declared.get("pretokenizers", [declared])
    ]
    return next((name for name, known in _SPLITTERS.items() if steps == known), None)
