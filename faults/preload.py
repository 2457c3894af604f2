"""What every process of a campaign would import anyway."""

# ruff: noqa: F401
import celery.apps.worker
import celery.concurrency.thread
import celery.worker.consumer
import kombu.transport.redis
import psycopg
import sqlalchemy.dialects.postgresql

import faults.processes
import handrail.app
import handrail.cli.main
import handrail.server.launch
import handrail.testing.scripted_model
import handrail.workers.celery.transmitter
import handrail.workers.celery.worker
