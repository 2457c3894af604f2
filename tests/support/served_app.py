import os

from tests.support import shop, worker_app

app, ledger = worker_app.create_app_and_ledger()
shop.define_shop(app, lambda label, *facts: ledger.add_entry("shop", label, facts=facts))
if url := os.environ.get("WEBHOOK_URL"):
    app.webhook(url, secret=os.environ["WEBHOOK_SECRET"], links_for=["dana"])
