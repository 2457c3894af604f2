"""Agents: workflows that call a model and run the tools that it requests, in a loop."""
