"""Handrail: a durable workflow engine for LLM agent tasks."""

# Names load on first use, so that `handrail --help` and a worker's supervisor process start fast.
# __init__.pyi lists them, for this and for type checkers.
import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
