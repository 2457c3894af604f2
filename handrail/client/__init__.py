"""Handles on stored runs, batches and requests. They need none of the application's code."""
