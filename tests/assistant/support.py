import asyncio
from pathlib import Path

from examples.scripted_server import SSE, Response, encode_event, reply_with_text

ROOT = Path(__file__).parents[2]
KEY = "sk-not/a+real-key"


async def collect_items(items):
    return [item async for item in items]


ASK_METHODS = {
    "ask": lambda a, *args, **kw: a.ask(*args, **kw),
    "ask_async": lambda a, *args, **kw: asyncio.run(a.ask_async(*args, **kw)),
    "stream": lambda a, *args, **kw: list(a.stream(*args, **kw))[-1],
    "stream_async": lambda a, *args, **kw: asyncio.run(collect_items(a.stream_async(*args, **kw)))[
        -1
    ],
}


def reply_with_stream(*chunks):
    """A stream of these bytes. A callable among them is called when its turn comes."""

    def yield_chunks():
        for chunk in chunks:
            if callable(chunk):
                chunk()
            else:
                yield chunk

    return lambda request: Response(yield_chunks(), headers=SSE)


def drop_connection():
    raise ConnectionError


reply_with_half_a_stream = reply_with_stream(encode_event("half an"), drop_connection)


def echo_question(request):
    return reply_with_text(f"re: {request.body['messages'][-1]['content']}")(request)


def read_tables(path):
    """Each Markdown table in a file, as a list of dicts."""
    for block in (ROOT / path).read_text(encoding="utf-8").split("\n\n"):
        if block.startswith("|"):
            head, _, *rows = (
                [cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines()
            )
            yield [dict(zip(head, row, strict=True)) for row in rows]
