from .harness import Harness
from .scripted_model import ScriptedModel, call

__all__ = ["Harness", "ScriptedModel", "call"]
