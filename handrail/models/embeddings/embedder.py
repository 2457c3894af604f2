"""The interface of embedding models, and the public class that selects one by name."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from handrail.calls.invocation import run_in_thread
from handrail.core.errors import DefinitionError
from handrail.core.forking import register_fork_reset

LOCAL, LOCAL_MODEL = "local", "Xenova/all-MiniLM-L6-v2"
TIMEOUT_SECONDS, LOAD_TIMEOUT_SECONDS = 60.0, 600.0


class Embedder(ABC):
    """The base class of a custom embedding model."""

    name: str  # It is stored with the vectors, because those of two models cannot be compared.

    @abstractmethod
    async def embed(self, texts: Sequence[str], *, is_query: bool) -> Any:
        """Return one vector per text, as lists or an array. TransientModelError causes a retry."""


class Embeddings(Embedder):
    """An embedding model at a provider or on this machine.

    Args:
        name: A Pydantic AI embedding model string, "local", or "local:" and a Hugging Face model or a directory.
    """

    def __init__(self, name: str, *, base_url: str | None = None, api_key: str | None = None) -> None:
        self.name = f"{LOCAL}:{LOCAL_MODEL}" if name == LOCAL else name
        if not isinstance(name, str) or not all(self.name.partition(":")):
            raise DefinitionError(f'name must be "local" or such as "openai:text-embedding-3-small", got {name!r}.')
        self._base_url, self._api_key = base_url, api_key
        register_fork_reset(self)

    def reset_after_fork(self) -> None:
        """The parent's client is bound to its sockets, and its local model to its threads."""
        vars(self).pop("_loaded", None)

    def __repr__(self) -> str:
        return f"<Embeddings {self.name}>"

    async def embed(self, texts: Sequence[str], *, is_query: bool) -> Any:
        if "_loaded" not in vars(self):
            await run_in_thread(self.name, lambda: self._loaded, LOAD_TIMEOUT_SECONDS)
        return await self._loaded.embed(texts, is_query=is_query)

    @cached_property
    def _loaded(self) -> Embedder:
        provider, _, model = self.name.partition(":")
        if provider == LOCAL:
            from handrail.models.embeddings.local import LocalEmbedder

            return LocalEmbedder(model)
        from handrail.models.embeddings.remote import RemoteEmbedder

        return RemoteEmbedder(self.name, self._base_url, self._api_key)
