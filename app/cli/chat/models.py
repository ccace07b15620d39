"""The models that a chat uses, loaded while the user types."""

import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from longtalk.app.models.endpoint import EMBEDDED, resolve, unused_key_advice
from longtalk.app.settings import Settings
from longtalk.util._base.logging import logger
from longtalk.util.errors import LongtalkError

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings
    from langchain_core.language_models import BaseChatModel


class Loaded(NamedTuple):
    chat: "BaseChatModel"
    summary: "BaseChatModel | None"
    embeddings: "Embeddings | None"


class Models:
    """`name` is a model chosen in the chat, in place of the configured one."""

    def __init__(self, settings: Settings, name: str | None = None) -> None:
        self._settings = settings
        self._window = None if name else settings.context_window
        self._chat = resolve(settings, name)
        if not name and (advice := unused_key_advice(settings, self._chat)):
            logger.warning("%s", advice)
        self._summary = resolve(settings, settings.summary_model) if settings.summary_model else None
        # Vectors are tied to their model, so /model doesn't move the embeddings.
        self._embedding = resolve(settings) if settings.embeddings not in (None, EMBEDDED) else None
        self.endpoints = list(filter(None, (self._chat, self._summary, self._embedding)))
        self._loading: Future[Loaded] | None = None
        self._loaded: Loaded | None = None

    @property
    def label(self) -> str:
        name = self._loaded and getattr(self._loaded.chat, "model_name", None)
        return str(name or self._chat.model or self._chat.label)

    @property
    def full_label(self) -> str:
        return self._chat.label_for(self._loaded and self._loaded.chat)

    @property
    def ready(self) -> bool:
        return self._loaded is not None

    def load_in_background(self) -> None:
        loading = self._loading = Future[Loaded]()

        def load() -> None:
            try:
                loading.set_result(self._load())
            except LongtalkError as error:
                logger.warning("%s", error)
                loading.set_exception(error)
            except BaseException as error:
                loading.set_exception(error)

        threading.Thread(target=load, daemon=True).start()

    def get(self) -> Loaded:
        if self._loading:
            with suppress(LongtalkError):  # the cause may have been mended since, so it is tried again
                self._loading.result()
            self._loading = None
        return self._loaded or self._load()

    def _load(self) -> Loaded:
        from longtalk.app.models.connect import connect

        chat = connect(self._chat, self._window)
        self._loaded = Loaded(chat, connect(self._summary) if self._summary else None, self._embeddings())
        return self._loaded

    def _embeddings(self) -> "Embeddings | None":
        from longtalk.app.models.connect import connect_embeddings

        if self._settings.embeddings == EMBEDDED:
            from longtalk.util.recall.embeddings import LocalEmbeddings

            return LocalEmbeddings()
        return (
            connect_embeddings(self._embedding, str(self._settings.embeddings)) if self._embedding else None
        )
