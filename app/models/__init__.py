"""From settings to a chat model, and from its failures to advice."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

__all__ = ["configured_model"]


def configured_model() -> "BaseChatModel":
    """The model that the `longtalk` command would use: by the environment, `.env` and `config.toml`.

    With nothing configured, that is the embedded one.
    """
    from longtalk.app.models.connect import connect_as_configured  # langchain-openai takes seconds to import

    return connect_as_configured()
