"""Rate limits, concurrency limits, batch budgets and circuit breakers that all workers share.

Each limit is one database row, identified by a limit key (state.py). An attempt needs a permit from all of its limits:

1. Its CallPermit (permit.py) asks the worker's RateLimiter (limiter.py).
2. The limiter takes the permit from a lease, which is a block of permits that it obtained in advance. Otherwise it
   sends the request, with those of other calls, to one transaction (commands.py).
3. That transaction grants a permit for a short interval, or puts the call in the limit's wait queue (wait_queue.py).
4. The run of a queued call is suspended. When the limit has capacity, the call is notified and starts again at 1.
"""
