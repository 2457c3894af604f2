"""The states of a run and the legal transitions between them."""
