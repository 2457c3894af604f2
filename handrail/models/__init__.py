"""Calls chat and embedding models, and accounts for their tokens and cost."""
