"""A shop with its own FastAPI site, database and Celery tasks. `support.py` and `chat.py` add Handrail."""
