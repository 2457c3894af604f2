"""Adds a country and a sector to each row of a CSV. docs/how-to/batches.md has the commands."""

import os
from typing import Literal

from pydantic import BaseModel

from handrail import Handrail, Model

app = Handrail()
COUNTRIES = {"no": "Norway", "de": "Germany", "fr": "France"}


class Sector(BaseModel):
    name: Literal["retail", "industry", "services", "other"]


class Profile(BaseModel):
    country: str
    sector: str


@app.tool(effect="read")
def get_country(email: str) -> str:
    """Return the country that the email address's top-level domain suggests."""
    return COUNTRIES.get(email.lower().rpartition(".")[2], "unknown")


model = Model(
    os.environ.get("MODEL", "anthropic:claude-sonnet-5-5"),
    token_rate=os.environ.get("TOKEN_RATE", "400k/min"),
    settings={"max_tokens": 50},  # each call reserves this much of the token rate and the cost cap
    stream=False,
)
classify = app.agent("classify", model=model, instructions="Name the company's sector.", output=Sector)


@app.workflow
async def enrich(company: str, email: str) -> Profile:
    sector = await classify(company)
    return Profile(country=await get_country(email), sector=sector.name)
