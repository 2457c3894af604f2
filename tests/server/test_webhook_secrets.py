import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from handrail import Client, InvalidInput, NotFound
from tests.support.api import Api
from tests.support.waiting import wait_until


def test_the_secret_of_one_webhook_verifies_no_request_to_another(shop, sqlite_url):
    app = shop.app
    with Api() as billing, Api() as audit:
        app.webhook(billing.url, name="billing", events=["run.ended"])
        app.webhook(audit.url, name="audit", events=["run.ended"])
        app.workflows["echo"].run("a")
        wait_until(lambda: billing.requests and audit.requests)
    client = Client(sqlite_url, "")
    for name, receiver, other in (("billing", billing, audit), ("audit", audit, billing)):
        verifier = Webhook(client.deliveries.secret(name))
        assert verifier.verify(receiver.requests[0].raw, dict(receiver.requests[0].headers))["type"] == "run.ended"
        with pytest.raises(WebhookVerificationError):
            verifier.verify(other.requests[0].raw, dict(other.requests[0].headers))
    client.close()


def test_a_secret_is_returned_only_for_an_identified_webhook_that_uses_it(sqlite_app):
    with pytest.raises(NotFound, match="Known: none"):
        sqlite_app.deliveries.secret()
    sqlite_app.webhook("http://127.0.0.1/a", name="billing")
    sqlite_app.webhook("http://127.0.0.1/b", name="given", secret="whsec_" + "A" * 32)
    assert sqlite_app.deliveries.secret() == sqlite_app.deliveries.secret("billing")
    with pytest.raises(InvalidInput, match="secret= in its definition"):
        sqlite_app.deliveries.secret("given")
    with pytest.raises(NotFound, match=r"named biling .* Known: billing"):
        sqlite_app.deliveries.secret("biling")
    sqlite_app.webhook("http://127.0.0.1/c", name="audit")
    with pytest.raises(InvalidInput, match="audit, billing"):
        sqlite_app.deliveries.secret()
