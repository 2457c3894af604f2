import zlib

from handrail import Embedder
from handrail.models.base import Reply
from handrail.testing import call


def get_tool_results(model, turn=-1):
    """Return the outcome and content of the latest tool results in the conversation at index `turn`."""
    latest = [entry for entry in model.conversations[turn].turns if isinstance(entry, list)][-1]
    return [(result.outcome, result.content) for result in latest]


def request_next_page(conversation):
    """Request a new page in every turn, as a model that never answers."""
    return call(
        "get_page", page=conversation.omitted_reply_count + sum(isinstance(turn, Reply) for turn in conversation.turns)
    )


def define_get_page(app, result="nothing"):
    pages_read = []

    @app.tool(effect="read")
    def get_page(page: int) -> str:
        """Read one page."""
        pages_read.append(page)
        return result

    return get_page, pages_read


def start_with_crashes(harness, agent, *steps, input="go"):
    """Start a run whose worker crashes after each of `steps`."""
    for step in steps:
        harness.crash(after=step)
    before = len(harness.crashes)
    run = harness.start(agent, input)
    assert len(harness.crashes) - before == len(steps), (harness.crashes, run.reason)
    return run


class WordCountEmbedder(Embedder):
    """Embeds word counts, so that similarity measures shared words."""

    def __init__(self, name="words", errors=()):
        self.name, self.errors = name, list(errors)

    async def embed(self, texts, *, is_query):
        if self.errors:
            raise self.errors.pop()
        buckets = [[zlib.crc32(word.encode()) % 512 for word in text.lower().split()] for text in texts]
        return [[words.count(bucket) for bucket in range(512)] for words in buckets]
