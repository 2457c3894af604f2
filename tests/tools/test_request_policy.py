"""Who may decide a request, and what an expired one looks like."""

import pytest
from starlette.testclient import TestClient

from handrail import Approval, DefinitionError, NotAllowed, Principal, RequestClosed
from handrail.engine.commands.approvals import ApprovalPolicy
from tests.support.flows import define_calling_workflow


def start_refund(harness, tenant=None, **policy):
    refund = harness.app.tool(name="refund", effect="write", approval=Approval(**policy))(lambda: "refunded")
    run = harness.start(define_calling_workflow(harness.app, refund).options(**{"tenant": tenant} if tenant else {}))
    return run, run.approvals()[0]


def create_http_client(app, name, *scopes, **options):
    key = app.keys.create(name, scopes, **options)
    return TestClient(app.asgi(), base_url="http://localhost", headers={"Authorization": f"Bearer {key}"})


@pytest.mark.parametrize("role", ["finance", "board"])
def test_a_user_named_like_a_role_cannot_decide_through_any_interface(harness, role):
    run, request = start_refund(harness, approvers=["finance"], quorum=2, escalate_after="1h", escalate_to=["board"])
    harness.advance("2h")
    with pytest.raises(NotAllowed, match=f'write "user:{role}"'):
        request.approve(by=role)
    namesake = create_http_client(harness.app, role, "approve")
    delegate = create_http_client(harness.app, "bot", "approve", "delegate")
    path, body = f"/v1/approvals/{request.id}/decision", {"decision": "approve"}
    responses = (
        namesake.post(path, json=body),
        delegate.post(path, json={**body, "on_behalf_of": role}),
        namesake.post("/a/" + request.url(role).partition("/a/")[2], data=body),
    )
    assert [response.status_code for response in responses] == [403] * 3
    assert run.approvals()[0].decisions == []
    for name in ("dana", "lee"):
        request.approve(by=Principal(name, roles=[role]))
    assert run.result() == "refunded"


def test_a_role_named_like_a_user_does_not_match():
    with pytest.raises(NotAllowed):
        Approval(approvers=["user:dana"]).policy.authorize_decision(
            Principal("eve", ["dana", "user:dana"]), None, consents=True
        )


def test_an_approver_needs_a_name():
    with pytest.raises(DefinitionError, match='approvers has "role:" with no name'):
        Approval(approvers=["role:"])


def test_a_stored_name_with_no_prefix_matches_a_user_who_decides_directly():
    policy = ApprovalPolicy.decode('{"approvers": ["dana"]}')
    policy.authorize_decision(Principal("dana"), None, consents=True)
    with pytest.raises(NotAllowed):
        policy.authorize_decision(Principal("dana"), None, consents=True, is_delegated=True)


@pytest.mark.parametrize("tenant", ["acme", None])
def test_a_principal_of_another_tenant_cannot_decide(harness, tenant):
    run, request = start_refund(harness, tenant)
    outsider = Principal("dana", tenant="globex")
    for decide in (request.approve, request.reject):
        with pytest.raises(NotAllowed, match="another tenant"):
            decide(by=outsider)
    assert "another tenant" in request.get_denial_reason(outsider)
    request.approve(by=Principal("dana", tenant=tenant))
    assert run.result() == "refunded"


@pytest.mark.parametrize("closed_by", ["worker", "cancel"])
def test_an_expired_request_has_one_status_before_and_after_it_is_closed(harness, monkeypatch, closed_by):
    app = harness.app
    run, request = start_refund(harness, expires="1h", escalate_after="30m")
    http = create_http_client(app, "dana", "approve")

    def assert_expired():
        stored = app.get_request(request.id)
        statuses = stored.status, stored.to_record()["status"], http.get(f"/v1/approvals/{request.id}").json()["status"]
        assert statuses == ("expired",) * 3
        assert app.approvals() == run.approvals() == http.get("/v1/approvals").json()["items"] == []
        with pytest.raises(RequestClosed, match="it expired"):
            request.approve(by="dana")

    with monkeypatch.context() as patch:
        patch.setattr(
            "handrail.store.requests.find_runs_with_expired_requests", lambda *_: []
        )  # No worker has seen the expiry.
        app._executor.clock.advance(7200)
        assert_expired()
        if closed_by == "cancel":
            run.cancel()
    harness.drain()
    assert_expired()
    kinds = [event.kind for event in run.events() if event.kind.startswith("approval.")]
    assert kinds == ["approval.requested", "approval.expired"]
