"""One policy, whichever interface a decision comes through."""

import pytest

from handrail import Approval, DefinitionError, NotAllowed, Principal
from tests.support.waiting import run_concurrently, wait_until


def post_decision(http, request, decision="approve", **fields):
    return http.post(f"/v1/approvals/{request.id}/decision", json={"decision": decision, **fields})


def create_finance_principal(name):
    return Principal(name, roles=["finance"])


def test_fifty_simultaneous_decisions_run_the_tool_once(parametrized_shop):
    run, request = parametrized_shop.start_until_request("settle")
    people = [parametrized_shop.create_api_client(f"person {n}", "approve") for n in range(10)]
    responses = run_concurrently(*(lambda http=http: post_decision(http, request) for http in people * 5))
    assert sorted(response.status_code for response in responses) == [200] * 5 + [409] * 45
    assert run.result(20) == "refunded 20"
    assert len(parametrized_shop.effects) == len(parametrized_shop.app.get_request(request.id).decisions) == 1


def test_a_repeat_is_harmless_and_a_conflict_is_a_409(shop):
    dana, (run, request) = shop.create_api_client("dana", "approve"), shop.start_until_request("settle")
    assert [post_decision(dana, request, arguments={"amount": 5}).json()["status"] for _ in range(2)] == [
        "approved"
    ] * 2
    for conflict in (post_decision(dana, request, "reject"), post_decision(dana, request, arguments={"amount": 6})):
        assert (conflict.status_code, conflict.json()["code"]) == (409, "request_closed")
    assert (run.result(20), len(shop.effects)) == ("refunded 5", 1)
    run, request = shop.start_until_request("survey")
    assert [post_decision(dana, request, "answer", value=value).status_code for value in ("x", 3, 3, 4)] == [
        422,
        200,
        200,
        409,
    ]
    assert run.result(20) == 3


def test_an_invalid_decision_leaves_the_request_open(shop):
    dana, (run, request) = shop.create_api_client("dana", "approve"), shop.start_until_request("settle")
    bodies = [{}, *({"decision": body} for body in (None, "", "yes", True, "happened"))]
    bodies += [{"decision": "approve", name: {"amount": 1}} for name in ("argument", "value", "by", "roles")]
    assert {dana.post(f"/v1/approvals/{request.id}/decision", json=body).status_code for body in bodies} == {422}
    link = request.url("dana")
    assert {dana.post(link, data=body).status_code for body in ({}, {"decision": "yes"})} == {422}
    assert (len(run.approvals()), shop.effects) == (1, [])


def test_the_key_is_the_identity_and_cannot_approve_its_own_run(shop):
    sam = shop.create_api_client("sam", "admin")
    run = shop.app.get_run(sam.post("/v1/runs", json={"workflow": "settle"}).json()["id"])
    [request] = wait_until(run.approvals)
    assert (
        post_decision(sam, request).status_code == post_decision(sam, request, on_behalf_of="dana").status_code == 403
    )
    assert shop.create_http_client().post(request.url("sam"), data={"decision": "approve"}).status_code == 403
    assert post_decision(sam, request, "reject", reason="Sent by mistake").json()["decisions"][0]["by"] == "sam"


def test_a_delegate_decides_for_someone_and_both_are_recorded(shop):
    bot, (run, request) = (
        shop.create_api_client("bot", "approve", "delegate", roles=["finance"]),
        shop.start_until_request("pay", 900),
    )
    assert post_decision(bot, request, on_behalf_of="dana").status_code == 403
    assert post_decision(bot, request, on_behalf_of="dana", roles=["finance", "board"]).status_code == 403
    for name in ("dana", "erin"):
        assert post_decision(bot, request, on_behalf_of=name, roles=["finance"]).status_code == 200
    assert run.result(20) == "wired 900"
    trail = [(event.actor, event.detail["via"]) for event in run.events() if "via" in event.detail]
    assert trail == [("dana", "key:bot"), ("erin", "key:bot")]


def test_a_quorum_counts_people_and_nobody_approves_an_edit_unseen(shop):
    dana, erin = (shop.create_api_client(name, "approve", roles=["finance"]) for name in ("dana", "erin"))
    run, request = shop.start_until_request("pay", 900)
    assert [len(post_decision(dana, request).json()["decisions"]) for _ in range(2)] == [1, 1]
    edited = post_decision(erin, request, arguments={"amount": 9000}).json()
    assert [vote["counts"] for vote in edited["decisions"]] == [False, True]
    for stale in ({}, {"version": request.version}):
        assert post_decision(dana, request, **stale).json()["code"] == "request_changed"
    assert post_decision(dana, request, version=edited["version"]).json()["status"] == "approved"
    assert run.result(20) == "wired 9000"


def test_escalation_lets_the_deputies_decide_too_and_is_recorded_once(parametrized_shop):
    run, request = parametrized_shop.start_until_request("pay", 900)
    with pytest.raises(NotAllowed):
        request.approve(by="olga")
    parametrized_shop.app._executor.clock.advance(4 * 3600)
    wait_until(lambda: any(event.kind == "approval.escalated" for event in run.events()))
    assert (request.to_record()["escalated"], request.to_record()["approvers"]) == (True, ["role:finance", "user:olga"])
    request.approve(by="olga")
    request.approve(by=create_finance_principal("dana"))
    assert run.result(20) == "wired 900"
    assert [event.detail["to"] for event in run.events() if event.kind == "approval.escalated"] == [["user:olga"]]


@pytest.mark.parametrize(
    "policy",
    [
        {"escalate_to": ["olga"]},
        {"escalate_after": "2d", "expires": "1d"},
        {"approvers": ["user:dana"], "quorum": 2},
    ],
)
def test_a_policy_that_cannot_work_is_refused(policy):
    with pytest.raises(DefinitionError):
        Approval(**policy)


def test_a_mail_scanner_changes_nothing_and_a_later_visit_shows_the_outcome(shop):
    http, (run, request) = shop.create_http_client(), shop.start_until_request("settle")
    link = request.url("dana")
    for response in (http.head(link), http.get(link), http.get(link, params={"decision": "approve"})):
        assert (response.status_code, response.headers["referrer-policy"]) == (200, "no-referrer")
    assert (shop.app.get_request(request.id).decisions, len(run.approvals()), shop.effects) == ([], 1, [])
    assert [http.post(link, data={"decision": "approve"}).status_code for _ in range(2)] == [303, 303]
    assert (run.result(20), len(shop.effects)) == ("refunded 20", 1)
    later = shop.create_http_client().get(link).text
    assert "<strong>dana</strong> approved" in later and "<form" not in later and "What led to this" not in later
    assert http.post(link, data={"decision": "reject"}).status_code == 409


def test_a_link_is_bound_to_its_request_approver_arguments_and_time(shop):
    http, (run, request), (_, other) = (
        shop.create_http_client(),
        shop.start_until_request("pay", 900),
        shop.start_until_request("pay", 1),
    )

    def post_link(link, **fields):
        return http.post(link, data={"decision": "approve", **fields}).status_code

    dana, erin, short_lived = (
        request.url(create_finance_principal(name), expires=t) for name, t in (("dana", "1h"), ("erin", "1h"), ("x", 5))
    )
    assert (
        post_link(f"{other.url(create_finance_principal('dana')).rpartition('.')[0]}.{dana.rpartition('.')[2]}") == 404
    )
    assert post_link(request.url("mallory")) == 403
    assert post_link(request.url(Principal("dana", roles=["finance"], tenant="globex"))) == 404
    shop.app._executor.clock.advance(10)
    assert post_link(short_lived) == 410
    assert post_link(dana, **{"f.1": "800"}) == 303
    request = shop.app.get_request(request.id)
    assert (http.get(dana).status_code, http.get(erin).status_code, post_link(erin, version=request.version)) == (
        200,
        409,
        409,
    )
    fresh = request.url(create_finance_principal("erin"))
    shop.app.keys.revoke_links()
    assert (post_link(fresh), post_link(request.url(create_finance_principal("erin")))) == (404, 303)
    assert (run.result(20), shop.app.get_request(other.id).decisions) == ("wired 800", [])
