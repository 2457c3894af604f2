"""Plan-and-execute, and teams of agents."""
