"""Replay, execution and commands. This package knows nothing of Celery, tools or models."""
