"""The limits, circuit breakers, timeouts and retries that tool calls and model calls share."""
