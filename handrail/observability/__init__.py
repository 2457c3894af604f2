"""Spans, metrics and evaluation reports, all derived from committed data."""
