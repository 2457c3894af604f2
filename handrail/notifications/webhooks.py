"""Delivers notices as JSON or Slack messages over HTTP, signed according to the Standard Webhooks specification."""

import asyncio
import base64
import html
import json
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import httpx
from standardwebhooks import Webhook as Signer

from handrail.client import shared_settings
from handrail.client.base import BaseClient
from handrail.client.deliveries import Notice
from handrail.core.errors import DefinitionError
from handrail.core.principal import Principal
from handrail.core.text import escape_unprintable, format_iso_timestamp, to_single_line, truncate_text
from handrail.core.values.digest import compute_digest
from handrail.engine.commands.outbox import DeliveryResult
from handrail.notifications.dispatcher import TIMEOUT_SECONDS, Subscriber
from handrail.store.deliveries import BATCH_ENDED, CLOSED, ESCALATED, EVENTS, REQUESTED, RUN_ENDED, SCHEDULE_SKIPPED
from handrail.tools.http.pool import HttpLimits, send_request

_HTTP_LIMITS = HttpLimits(queue_timeout=5, connect_timeout=5, read_timeout=15, max_response_bytes=2**16)
_DEFAULT_EVENTS = {"json": EVENTS, "slack": (REQUESTED, ESCALATED)}
_PAGES = {RUN_ENDED: "runs", BATCH_ENDED: "batches"}
# Slack imposes these limits.
MAX_HEADER, MAX_SECTION, MAX_LABEL, MAX_BUTTONS = 150, 3000, 75, 25
_TITLES_BY_KIND = {"question": "A question", "in_doubt": "Did {tool} happen?", "limit": "May {workflow} go on?"}


class Webhook(Subscriber):
    def __init__(
        self,
        client: BaseClient,
        url: str,
        events: Collection[str] | None,
        secret: str | None,
        format: str,
        links_for: Collection[Principal | str],
        name: str | None,
    ) -> None:
        if format not in _DEFAULT_EVENTS:
            raise DefinitionError(f'The format of a webhook must be "json" or "slack", got {format!r}.')
        self._url = httpx.URL(shared_settings.validate_url("A webhook's url", url))
        # The default name omits the URL's path, which for Slack is the secret.
        name = name or f"{self._url.host}#{compute_digest(url)[:6]}"
        super().__init__(name, _DEFAULT_EVENTS[format] if events is None else events)
        self._client, self._format = client, format
        self._secret = None if secret is None else _validate_secret(secret)
        approvers = [links_for] if isinstance(links_for, str | Principal) else links_for
        self._links_for = [Principal.of(approver) for approver in approvers]

    @property
    def has_generated_secret(self) -> bool:
        return self._secret is None

    async def prepare_delivery(self) -> None:
        """Generate the secret now, so that a client without the app can read it before the first delivery."""
        await self._get_secret()

    async def _get_secret(self) -> str:
        return self._secret or await self._client.deliveries.asecret(self.name)

    async def deliver_notice(self, notice: Notice) -> DeliveryResult:
        data = {**notice.data, **await self._create_links(notice)}
        payload = {"type": notice.type, "timestamp": format_iso_timestamp(notice.at.timestamp()), "data": data}
        body = json.dumps(_format_slack_message(notice.type, data) if self._format == "slack" else payload).encode()
        now, signer = datetime.now(UTC), Signer(await self._get_secret())
        headers = {
            "content-type": "application/json",
            "user-agent": "Handrail",
            "webhook-id": notice.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": signer.sign(notice.id, now, body),
        }
        request = httpx.Request("POST", self._url, headers=headers, content=body)
        origin = f"{self._url.scheme}://{self._url.netloc.decode()}"
        async with asyncio.timeout(TIMEOUT_SECONDS):
            response = await send_request(origin, request, _HTTP_LIMITS, needs_body=False)
        retry_after = response.headers.get("retry-after", "")
        delay = float(retry_after) if retry_after.isdecimal() else 0.0
        return DeliveryResult(200 <= response.status < 300, f"HTTP {response.status}", delay)

    async def _create_links(self, notice: Notice) -> dict[str, Any]:
        """Create the links for each attempt, so that no token is ever stored."""
        executor, data = self._client._executor, notice.data
        if notice.type == SCHEDULE_SKIPPED:
            return {
                "url": await shared_settings.build_url(executor, f"/runs?{urlencode({'workflow': data['workflow']})}")
            }
        if page := _PAGES.get(notice.type):
            path = f"/{page}/{quote(data['id'], safe='')}?{urlencode({'tenant': data['tenant'] or ''})}"
            return {"url": await shared_settings.build_url(executor, path)}
        links = {}
        if self._links_for and data["status"] == "open":
            request = await self._client.aget_request(data["id"])
            if request.status == "open" and request.version == data["version"]:
                links = {
                    user.id: await request.aurl(user) for user in self._links_for if not request.get_denial_reason(user)
                }
        return {"url": await shared_settings.build_url(executor, f"/requests/{data['id']}"), "links": links}


def _validate_secret(secret: str) -> str:
    try:
        encoded = secret.removeprefix("whsec_").rstrip("=")
        byte_count = len(base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True))
    except ValueError, AttributeError, TypeError:
        byte_count = 0
    if byte_count < 16:
        raise DefinitionError(
            'A webhook\'s secret is "whsec_" and at least 16 random bytes in base64. '
            "Or leave it out, and read the generated one with: handrail notices secret NAME"
        )
    return secret


def _format_slack_message(event: str, data: Mapping[str, Any]) -> dict[str, Any]:
    """Text from users and models goes only in plain_text, where it cannot mention anyone or form a link."""
    title = to_single_line(_format_slack_title(event, data), MAX_HEADER)
    text = "\n".join(map(escape_unprintable, _format_slack_lines(event, data)))
    buttons = [(f"Review as {name}", url) for name, url in data.get("links", {}).items()][: MAX_BUTTONS - 1]
    buttons.append(("Open in Handrail", data["url"]))
    actions = [{"type": "button", "text": _create_plain_text(label, MAX_LABEL), "url": url} for label, url in buttons]
    blocks = [
        {"type": "header", "text": _create_plain_text(title, MAX_HEADER)},
        {"type": "section", "text": _create_plain_text(text, MAX_SECTION)},
        {"type": "actions", "elements": actions},
    ]
    return {"text": html.escape(title, quote=False), "mrkdwn": False, "blocks": blocks}


def _format_slack_title(event: str, data: Mapping[str, Any]) -> str:
    if event in (RUN_ENDED, BATCH_ENDED):
        return f"A {event.partition('.')[0]} of {data['workflow']} ended: {data['state']}"
    if event == SCHEDULE_SKIPPED:
        return f"The schedule {data['id']} skipped a tick"
    if event == CLOSED:
        return f"{data['tool']}: {data['status']}"
    title: str = _TITLES_BY_KIND.get(data["kind"], "Approve {tool}?").format_map(data)
    return f"Still waiting: {title}" if event == ESCALATED else title


def _format_slack_lines(event: str, data: Mapping[str, Any]) -> list[str]:
    if event == SCHEDULE_SKIPPED:
        return [data["message"]]
    if event == RUN_ENDED:
        return [f"Run {data['id']}"]
    if event == BATCH_ENDED:
        return [f"Batch {data['id']}: {data['done']:,} of {data['total']:,} done, {data['failed']:,} failed"]
    arguments = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in data["arguments"].items()]
    votes = [f"{vote['by']}: {vote['verdict']}" + " with an edit" * vote["edited"] for vote in data["decisions"]]
    reason = [data["reason"]] if data["kind"] != "question" else []
    return [
        f"Run {data['run_id']} of {data['workflow']}",
        *reason,
        *votes,
        *(truncate_text(line, 500) for line in arguments),
    ]


def _create_plain_text(text: str, limit: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": truncate_text(text, limit), "emoji": False}
