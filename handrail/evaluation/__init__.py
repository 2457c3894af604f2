"""Records runs as cases, and evaluates changed agents on them without side effects."""
