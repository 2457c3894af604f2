"""Embeddings from a provider."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic_ai.embeddings import infer_embedding_model

from handrail.calls.invocation import Attempt
from handrail.models.clients import build_provider
from handrail.models.embeddings.embedder import TIMEOUT_SECONDS, Embedder
from handrail.models.providers import translate_call_errors, translate_setup_errors


class RemoteEmbedder(Embedder):
    def __init__(self, name: str, base_url: str | None, api_key: str | None) -> None:
        self.name, self._api_key = name, api_key
        factory = partial(build_provider, base_url=base_url, api_key=api_key)
        with translate_setup_errors(name):
            self._model = infer_embedding_model(name, provider_factory=factory)

    async def embed(self, texts: Sequence[str], *, is_query: bool) -> Any:
        arguments = {"inputs": list(texts), "input_type": "query" if is_query else "document"}
        with translate_call_errors(self.name, self._api_key):
            async with Attempt(self.name, self._model.embed, is_async=True) as attempt:
                return (await attempt.call_function(arguments, TIMEOUT_SECONDS)).embeddings
