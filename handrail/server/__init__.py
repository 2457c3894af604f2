"""The HTTP API and the console. They parse and render, and `authorization.py` decides what a key may do."""
