"""Gemini's OpenAI-compatible endpoint may sign a whole message, and Pydantic AI keeps only the signatures of calls."""

from typing import Any

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIStreamedResponse

_FIELD = "extra_content"


def _add_signature(details: dict[str, Any] | None, message: Any) -> dict[str, Any] | None:
    signed = (message.model_extra or {}).get(_FIELD)
    return {**(details or {}), _FIELD: signed} if signed else details


class _CompatibleStream(OpenAIStreamedResponse):
    def _map_provider_details(self, chunk: Any) -> dict[str, Any] | None:
        return _add_signature(super()._map_provider_details(chunk), chunk.choices[0].delta)


class CompatibleChatModel(OpenAIChatModel):
    @property
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        return _CompatibleStream

    def _process_provider_details(self, response: Any) -> dict[str, Any] | None:
        return _add_signature(super()._process_provider_details(response), response.choices[0].message)

    def _map_model_response(self, message: ModelResponse) -> Any:
        mapped = super()._map_model_response(message)
        signed = (message.provider_details or {}).get(_FIELD)
        return {**mapped, _FIELD: signed} if mapped and signed and message.provider_url == self.base_url else mapped
