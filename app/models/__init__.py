"""From settings to a chat model."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

__all__ = ["configured_model"]


def configured_model() -> "BaseChatModel":
    """Return the model that the `longtalk` command would use: by the environment, `.env` and `config.toml`.

        configured_model().invoke("Hello")

    With nothing configured, that is the embedded one, which is downloaded on first use.
    """
    from longtalk.app.models.connect import connect_as_configured  # langchain-openai takes seconds to import

    return connect_as_configured()
