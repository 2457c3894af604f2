"""Embeddings from a small sentence-transformer in ONNX form, on the CPU."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from handrail.calls.invocation import run_in_thread
from handrail.core.errors import ModelError
from handrail.core.text import to_single_line
from handrail.models.embeddings.embedder import Embedder

MAX_TOKENS = 256  # The MiniLM models were trained on this length.


class LocalEmbedder(Embedder):
    def __init__(self, model: str) -> None:
        self.name = model
        try:
            import onnxruntime
            from tokenizers import Tokenizer

            config = json.loads(Path(_find_file(model, "tokenizer.json")).read_bytes())
            tokenizer: Any = Tokenizer.from_str(json.dumps({**config, "truncation": None, "padding": None}))
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Other work shares the cores.
            self._session = onnxruntime.InferenceSession(_find_file(model, "onnx/model.onnx"), options)
        except ImportError:
            raise ModelError('Local embeddings need an extra: pip install "handrail[embeddings]"') from None
        except Exception as error:
            cause = to_single_line(str(error), 300)
            raise ModelError(f"Cannot load tokenizer.json and onnx/model.onnx of {model}: {cause}") from None
        # Version 1 has compile(). Transformers still pins users to earlier ones.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    async def embed(self, texts: Sequence[str], *, is_query: bool) -> Any:
        return await run_in_thread(self.name, partial(self._compute_vectors, list(texts)))

    def _compute_vectors(self, texts: list[str]) -> Any:
        encoded = [list(self._tokenizer.encode(text).ids) for text in texts]
        ids, mask = np.zeros((2, len(texts), min(max(map(len, encoded)), MAX_TOKENS)), np.int64)
        for row, token_ids in enumerate(encoded):
            kept = [*token_ids[:-1][: MAX_TOKENS - 1], token_ids[-1]]  # The last token is the end marker.
            ids[row, : len(kept)], mask[row, : len(kept)] = kept, 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {node.name: inputs[node.name] for node in self._session.get_inputs()})[0]
        return (states * mask[:, :, None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)


def _find_file(model: str, file: str) -> str:
    if Path(model).is_dir():
        return str(Path(model, file))
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # The cached revision is preferred, because the vectors of a newer one would not match the stored vectors.
    cached = try_to_load_from_cache(model, file)
    return cached if isinstance(cached, str) else hf_hub_download(model, file)
