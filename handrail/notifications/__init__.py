"""Delivers notices to webhooks, Slack and handlers."""
