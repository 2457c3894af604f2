"""Utilities for testing your own workflows and agents."""

# Names load lazily, because pytest imports this package's plugin at every start.
import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
