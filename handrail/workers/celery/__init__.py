"""The Celery and Flower integration."""
