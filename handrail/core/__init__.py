"""Errors, settings, stored values and the process's event loop. Every other package builds on these."""
