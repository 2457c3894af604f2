"""Runs examples/insurance_claim.py across a deploy that changes its code."""

import subprocess
import sys
import types
from decimal import Decimal

import pytest

from handrail import Principal
from handrail.testing import Harness
from tests.support.deployment import ROOT

EXAMPLE = ROOT / "examples/insurance_claim.py"
ADJUSTER = Principal("dana", roles=["adjuster"])
PATCH = """        if await handrail.patched("fraud-check"):
            await check_fraud(list(documents.values()))
"""
RELEASES = {"first": "", "patched": PATCH, "unguarded": "        await check_fraud(list(documents.values()))\n"}


@pytest.fixture
def load_release(monkeypatch):
    def load_module(name):
        source = EXAMPLE.read_text()
        assert PATCH in source
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        exec(source.replace(PATCH, RELEASES[name]), vars(module))
        return module

    return load_module


def send_documents(run, *kinds):
    for kind in kinds:
        run.signal("document", {"kind": kind, "url": "file:///same"})


def test_claims_continue_across_a_deploy(load_release, database_url):
    first, patched, unguarded = map(load_release, RELEASES)
    accounts = first.Accounts()
    with Harness(first.app, deps=accounts, database_url=database_url) as harness:
        for claim_id, documents in (("in review", ["photo", "invoice"]), ("collecting", ["photo"]), ("silent", [])):
            send_documents(harness.start(first.process_claim.options(id=claim_id), claim_id, Decimal(100)), *documents)
        harness.advance("10d")
        assert first.app.get_run("collecting").get_state(first.Progress).missing == ["invoice"]

    with Harness(unguarded.app, database_url=database_url):
        assert [finding.run_id for finding in unguarded.app.check() if finding.problem] == ["in review"]

    with Harness(patched.app, deps=accounts, database_url=database_url, now=harness.now) as harness:
        assert [finding.problem for finding in patched.app.check()] == [None] * 3
        in_review, collecting, silent = map(patched.app.get_run, ("in review", "collecting", "silent"))
        harness.crash(during="pay_out")
        in_review.approvals()[0].approve(by=ADJUSTER)
        send_documents(collecting, "invoice")
        send_documents(later := harness.start(patched.process_claim, "later", Decimal(5)), "photo")
        later.signal("document", {"kind": "invoice", "url": "file:///other"})
        harness.drain()
        assert (in_review.result(), harness.crashes) == (100, ["during pay_out"])
        assert "same file" in collecting.reason
        harness.advance("31d")
        assert "came in time" in silent.reason and "Nobody approved" in later.reason
    assert (list(accounts.payouts.values()), list(accounts.reserves.values())) == ([100], [100])


def test_the_patched_guard_can_be_removed_once_no_run_predates_it(load_release, database_url):
    patched, unguarded = load_release("patched"), load_release("unguarded")
    with Harness(patched.app, database_url=database_url) as harness:
        run = harness.start(patched.process_claim, "C", Decimal(1))
        send_documents(run, "photo")
        run.signal("document", {"kind": "invoice", "url": "file:///other"})
        harness.drain()
    with Harness(unguarded.app, database_url=database_url):
        unguarded.app.approvals()[0].approve(by=ADJUSTER)
        assert unguarded.app.get_run(run.id).result() == 1


def test_the_example_runs_as_a_script(tmp_path):
    process = subprocess.run([sys.executable, EXAMPLE], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout == "stage='review' missing=[]\nPaid 950.00\n", process.stderr
