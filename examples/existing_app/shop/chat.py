"""Chat and approvals behind the shop's own sign-in."""

import json
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Header, HTTPException
from fastapi.responses import StreamingResponse

from handrail import HandrailError, NotAllowed, NotFound, Principal
from shop.database import Session, User
from shop.support import app, support

router = APIRouter()


def authenticate_user(authorization: Annotated[str, Header()] = "") -> Principal:
    with Session() as db:
        if user := db.get(User, authorization.removeprefix("Bearer ")):
            return Principal(user.name, roles=[user.role], tenant=user.tenant)
    raise HTTPException(401)


CurrentUser = Annotated[Principal, Depends(authenticate_user)]


@contextmanager
def translate_errors():
    try:
        yield
    except NotFound:
        raise HTTPException(404) from None
    except HandrailError as error:
        raise HTTPException(403 if isinstance(error, NotAllowed) else 409, error.code) from None


@router.post("/chat")
async def send_chat_message(principal: CurrentUser, message: Annotated[str, Body(embed=True)]) -> StreamingResponse:
    run = await support.options(principal=principal, session=f"chat-{principal.id}").astart(message)

    async def stream_events():
        async for event in run.astream():
            if event.type in ("text", "reset", "approval.requested"):
                yield json.dumps({"type": event.type, "text": event.text}) + "\n"

    return StreamingResponse(stream_events(), media_type="application/jsonl")


@router.get("/refunds")
async def list_open_refunds(principal: CurrentUser) -> list[dict]:
    requests = await app.aapprovals(tenant=principal.tenant) if "finance" in principal.roles else []
    return [{"id": request.id, **request.arguments} for request in requests if request.kind == "tool"]


@router.post("/refunds/{id}/approve", status_code=204)
async def approve_refund(id: str, principal: CurrentUser) -> None:
    with translate_errors():
        request = await app.aget_request(id, tenant=principal.tenant)
        await request.aapprove(by=principal)
