"""Connections, dialects and statement builders, independent of the schema."""
