"""Text embeddings from a provider or a local model."""
