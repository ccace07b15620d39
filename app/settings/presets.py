"""The providers that `-m provider:model` can name, and how each departs from the rest."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Dialect:
    output_limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    # "required": with tools, every earlier reply needs the field, even if it is empty.
    replayed_reasoning: Literal["as received", "required", "never"] = "as received"
    needs_signatures: bool = False
    has_responses_api: bool = False
    # OpenAI's code for an empty account, insufficient_quota, here means too many tokens a minute.
    quota_is_a_rate: bool = False


@dataclass(frozen=True)
class Preset:
    base_url: str
    key_variables: tuple[str, ...] = ()
    dialect: Dialect = Dialect()
    default_model: str | None = None
    self_hosted: bool = False  # needs no key, and can be asked for its context window


_OPENAI = Dialect("max_completion_tokens", replayed_reasoning="never", has_responses_api=True)
_DEEPSEEK = Dialect(replayed_reasoning="required")
_KIMI = Dialect("max_completion_tokens", replayed_reasoning="required")
_DASHSCOPE = Dialect(quota_is_a_rate=True)
_GEMINI = Dialect(needs_signatures=True)

PRESETS = {
    "openai": Preset("https://api.openai.com/v1", ("OPENAI_API_KEY",), _OPENAI, "gpt-5.4-mini"),
    "deepseek": Preset("https://api.deepseek.com", ("DEEPSEEK_API_KEY",), _DEEPSEEK, "deepseek-flash"),
    "dashscope": Preset(
        "https://dashscope.aliyuncs.com/compatible-mode/v1", ("DASHSCOPE_API_KEY",), _DASHSCOPE, "qwen-plus"
    ),
    "dashscope-intl": Preset(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        ("DASHSCOPE_API_KEY",),
        _DASHSCOPE,
        "qwen-plus",
    ),
    "kimi": Preset("https://api.moonshot.cn/v1", ("KIMI_API_KEY", "MOONSHOT_API_KEY"), _KIMI),
    "kimi-intl": Preset("https://api.moonshot.ai/v1", ("KIMI_API_KEY", "MOONSHOT_API_KEY"), _KIMI),
    "glm": Preset("https://open.bigmodel.cn/api/paas/v4", ("ZHIPUAI_API_KEY", "ZAI_API_KEY")),
    "glm-intl": Preset("https://api.z.ai/api/paas/v4", ("ZAI_API_KEY", "ZHIPUAI_API_KEY")),
    "gemini": Preset("https://generativelanguage.googleapis.com/v1beta/openai", ("GEMINI_API_KEY",), _GEMINI),
    "openrouter": Preset("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    "ollama": Preset("http://localhost:11434/v1", self_hosted=True),
    "lmstudio": Preset("http://localhost:1234/v1", ("LM_API_TOKEN",), self_hosted=True),
    "vllm": Preset("http://localhost:8000/v1", ("VLLM_API_KEY",), self_hosted=True),
    "llamacpp": Preset("http://localhost:8080/v1", ("LLAMA_API_KEY",), self_hosted=True),
}


def preset_at(url: str) -> Preset | None:
    """The provider at this address. Tutorials reach them all through OPENAI_BASE_URL."""
    origin = urlsplit(url)[:2]
    return next((preset for preset in PRESETS.values() if urlsplit(preset.base_url)[:2] == origin), None)
