"""Creates the app and the ledger in a worker process that Deployment launched."""

import os

from handrail import Handrail
from tests.support.ledger import Ledger


def create_app_and_ledger(**options):
    app = Handrail(steps_per_claim=int(os.environ.get("STEPS_PER_CLAIM") or 0) or None, **options)
    ledger = Ledger(os.environ["TEST_DIRECTORY"])
    ledger.attach_clock(app)
    return app, ledger
