"""Session history and long-term memory."""
