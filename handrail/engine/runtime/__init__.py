"""One claimed run in memory: replay, execution of its steps, and their commits."""
