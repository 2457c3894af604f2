"""The console in Chromium."""

import asyncio
import threading

import pytest
from playwright.sync_api import expect

from handrail.models.base import Completion, Reply
from handrail.testing import ScriptedModel
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("chromium")
expect.set_options(timeout=15_000)


@pytest.fixture
def visit(browser, shop):
    """Open each URL in a new browser context. A page must not log an error or fetch from another origin."""
    contexts, violations = [], []

    def open_page(url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: violations.append(error))
        page.on("console", lambda line: "Content Security" in line.text and violations.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(shop.url) or violations.append(sent.url))
        page.on("request", lambda sent: sent.headers.get("referer") and violations.append(sent.headers))
        page.goto(url)
        return page

    yield open_page
    # The contexts close with the browser, because Chromium hangs if a close coincides with a navigation.
    for context in contexts:
        context.set_offline(True)
    assert violations == []


@pytest.fixture
def sign_in(shop, visit):
    def sign_in_as(name, *scopes, roles=(), **options):
        shop.app.keys.create(name, scopes, roles=roles)
        page = visit(shop.app.keys.login_url(name), **options)
        click_button(page, f"Sign in as {name}")
        expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
        return page

    return sign_in_as


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_review(page):
    page.get_by_role("link", name="Review").click()


def expect_text(page, text):
    expect(page.locator("main")).to_contain_text(text, use_inner_text=True)


def test_signing_in_with_a_key_leads_back_to_the_page_and_signing_out_ends_the_session(shop, visit):
    key, (_, request) = shop.app.keys.create("dana", ["approve"]), shop.start_until_request("settle")
    page = visit(f"{shop.url}/requests/{request.id}")
    for entered, expected in (("hr_wrong", "This key is unknown"), (key, "Approve refund?")):
        page.get_by_label("Your key").fill(entered)
        page.keyboard.press("Enter")
        expect_text(page, expected)
    click_button(page, "Sign out")
    expect_text(page, "You are signed out")
    page.goto(shop.url)
    expect(page.get_by_label("Your key")).to_be_visible()


def test_a_request_appears_by_itself_and_is_approved_with_an_edit(shop, sign_in):
    page = sign_in("dana", "approve")
    expect_text(page, "All clear")
    run, _ = shop.start_until_request("support", "Order A100 arrived broken")
    open_review(page)
    for context in ("Send money back", "Order A100 arrived broken", "Glass teapot"):
        expect_text(page, context)
    page.get_by_text("Edit before approving").click()
    page.get_by_label("amount").fill("lots")
    page.get_by_label("method").select_option("voucher")
    click_button(page, "Approve with changes")
    expect_text(page, "amount: enter a number")
    page.get_by_label("amount").fill("30.10")
    page.keyboard.press("Enter")  # must not approve
    page.get_by_label("Comment").fill("Only the lid")
    click_button(page, "Approve with changes")
    expect_text(page, "dana approved with an edit just now: Only the lid")
    assert (run.wait(20), shop.effects) == ("done", [("refund", "A100", "30.10", "voucher")])


def test_a_link_is_rejected_on_a_phone_without_scripts_by_keyboard(shop, visit):
    run, request = shop.start_until_request("settle")
    page = visit(request.url("dana"), java_script_enabled=False, viewport={"width": 360, "height": 700})
    for key in ("Tab", "Tab", "Tab", *"No proof", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect_text(page, "dana rejected")
    assert (run.wait(20), shop.effects) == ("failed", [])
    assert "dana rejected it: No proof" in run.details().error["message"]


def test_two_people_make_a_quorum_and_an_edit_is_not_approved_unseen(shop, sign_in):
    run, _ = shop.start_until_request("pay", 900)
    dana, erin = (sign_in(name, "approve", roles=["finance"]) for name in ("dana", "erin"))
    open_review(dana), open_review(erin)
    dana.get_by_text("Edit before approving").click()
    dana.get_by_label("amount").fill("800")
    click_button(dana, "Approve with changes")
    expect_text(dana, "1 of 2 approvals")
    expect(dana.get_by_role("button", name="Approve")).to_have_count(0)
    expect_text(erin, "has been edited since you opened it")
    click_button(erin, "Approve")
    expect_text(erin, "edited after you read it")
    expect(erin.locator("#arguments")).to_contain_text("800")
    assert shop.effects == []
    click_button(erin, "Approve")
    assert run.result(20) == "wired 800"


def test_an_in_doubt_write_is_resolved_and_a_question_is_answered(shop, sign_in):
    run, _ = shop.start_until_request("deliver", {"street": "Quay"})
    page = sign_in("dana", "approve")
    open_review(page)
    expect_text(page, "the carrier hung up")
    click_button(page, "It happened")
    expect_text(page, "needs the result")
    page.get_by_label("number").fill("7001")
    click_button(page, "It happened")
    assert (run.result(20), len(shop.effects)) == (7001, 1)
    run, request = shop.start_until_request("survey")
    page.goto(f"{shop.url}/requests/{request.id}")
    page.get_by_label("Your answer").fill("12")
    click_button(page, "Send answer")
    assert run.result(20) == 12


def test_bulk_approval_excludes_requests_with_truncated_arguments(shop, sign_in):
    (a, _), (b, _), (_, taken), _ = (shop.start_until_request("settle", order) for order in ("A", "B", "C", "D" * 700))
    page = sign_in("dana", "approve")
    page.get_by_label("Select all").check()
    taken.reject(by="erin")
    click_button(page, "Approve selected")
    expect_text(page, "Approved 2. Not decided: 1.")
    assert (a.wait(20), b.wait(20), len(shop.app.approvals())) == ("done", "done", 1)


def test_markup_and_hidden_characters_are_shown_and_an_untouched_form_edits_nothing(shop, sign_in):
    order = "\n<img src=x onerror=alert(1)></textarea>\u202egnp.exe\u200b\u3164\r\0"
    run, request = shop.start_until_request("settle", order)
    page = sign_in("dana", "admin")
    for path in ("/", f"/runs/{run.id}", f"/runs/{run.id}/steps/1", f"/requests/{request.id}"):
        page.goto(shop.url + path)
        expect_text(page, "<img src=x onerror=alert(1)></textarea>U+202Egnp.exeU+200BU+3164U+000DU+0000")
        assert page.locator("main img").count() == 0 and not set("\u202e\u200b\u3164") & set(page.content())
    click_button(page, "Approve")
    assert (run.wait(20), shop.effects[0][1]) == ("done", order)
    assert shop.app.get_request(request.id).decisions[0]["edited"] is False


def test_a_run_is_started_from_a_form_controlled_and_followed(shop, sign_in):
    page = sign_in("dana", "admin")
    page.goto(f"{shop.url}/start?workflow=echo")
    click_button(page, "Start")
    expect_text(page, "text: Field required")
    page.get_by_label("text").fill("wait")
    click_button(page, "Start")
    click_button(page, "Pause")
    expect_text(page, "Paused by dana.")
    click_button(page, "Resume")
    [run] = shop.app.runs()
    run.signal("go", "<b>north</b>")
    expect_text(page, "Output\n<b>north</b>")
    failed, (waiting, _) = shop.app.workflows["echo"].start("fail"), shop.start_until_request("settle")
    failed.wait(20)
    page.get_by_role("link", name="Runs").click()
    page.get_by_label("State").select_option("failed")
    click_button(page, "Filter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator("tbody a").click()
    click_button(page, "Retry")
    wait_until(lambda: "retry" in [event.kind for event in failed.events()])
    page.goto(f"{shop.url}/runs?search={waiting.id[:8]}")
    page.locator("tbody a").click()
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Cancel run")
    assert wait_until(lambda: waiting.state == "cancelled")


def test_a_batch_is_uploaded_followed_and_exported(shop, sign_in):
    page = sign_in("dana", "admin")
    page.goto(f"{shop.url}/upload")
    page.get_by_label("Workflow").select_option("echo")
    for rows, expected in ((b"wrong,columns\n1,2\n", "text"), (b"text\nhello\nfail\n", "2 of 2 ended")):
        page.get_by_label("File").set_input_files({"name": "rows.csv", "mimeType": "text/csv", "buffer": rows})
        click_button(page, "Start the batch")
        expect_text(page, expected)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert [line.split(",")[2] for line in download.value.path().read_text().splitlines()] == [
        "state",
        "done",
        "failed",
    ]


def test_every_page_fits_a_phone_and_the_operator_sees_workers_limits_and_notices(shop, sign_in):
    shop.app.on("approval.requested", name="pager")(lambda notice: None)
    run, request = shop.start_until_request("support", "x" * 300, id="r" * 200, tenant="t" * 100)
    shop.app.workflows["echo"].options(queue="nobody").batch(["y" * 300], id="b")
    page = sign_in("dana", "admin", viewport={"width": 360, "height": 700}, color_scheme="dark")
    pages = (
        f"/ /requests/{request.id} /runs /runs/{run.id} /start /start?workflow=deliver /batches /batches/b /upload /x"
    )
    for path in (*pages.split(), "/notices", "/system"):
        assert page.goto(shop.url + path).status == (404 if path == "/x" else 200)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    for expected in ("alive", "no worker", "500/s"):
        expect_text(page, expected)
    page.goto(f"{shop.url}/notices")
    expect_text(page, "Handled")
    click_button(page, "Send again")
    assert wait_until(lambda: shop.app.deliveries.page().items[0].attempts == 2)


def test_a_reply_shows_as_text_while_the_model_writes_it(shop, sign_in):
    seen = threading.Event()

    class SlowModel(ScriptedModel):
        async def complete(self, conversation, ctx):
            ctx.on_text("<b>Half</b>")
            await asyncio.to_thread(seen.wait, 30)
            ctx.on_text(" and whole")
            return Completion(Reply.from_parts("<b>Half</b> and whole"))

    run = shop.app.agent("slow", model=SlowModel()).start("Go")
    page = sign_in("reader", "read")
    page.goto(f"{shop.url}/runs/{run.id}")
    expect(page.locator("#reply p")).to_have_text("<b>Half</b>")
    seen.set()
    expect(page.locator("#reply p")).to_have_text("<b>Half</b> and whole")
