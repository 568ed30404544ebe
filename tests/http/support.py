import asyncio
import json
import ssl
from itertools import islice

import httpx2
import openai

from breaker_reference.http import AsyncBreakerTransport, BreakerTransport

QUESTION = {"model": "tiny", "messages": [{"role": "user", "content": "q"}]}
NO_CERTIFICATES = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}  # loading them is slow
OK, ABANDON, FAIL = 0, 1, 2  # the failure count after one failure and then the call under test

CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
GEMINI = "/v1beta/models/gemini-3-pro:streamGenerateContent"


def encode_data(**data):
    """An event that is named after its type, if it has one."""
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def join_text(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


class SyncSdk:
    def __init__(self, url, settings):
        self.transport = BreakerTransport(**NO_CERTIFICATES | settings)
        http_client = httpx2.Client(transport=self.transport)
        self.client = openai.OpenAI(
            base_url=url, api_key="none", max_retries=0, http_client=http_client
        )

    @property
    def breaker(self):
        return self.transport.breaker_for(str(self.client.base_url))

    @property
    def failures(self):
        return self.breaker.snapshot().failures

    def create(self, **fields):
        return self.client.chat.completions.create(**QUESTION | fields)

    def ask(self, **fields):
        return self.create(**fields).choices[0].message.content

    def stream(self, max_chunks=None, **fields):
        with self.create(stream=True, **fields) as stream:
            return join_text(islice(stream, max_chunks))

    def close(self):
        self.client.close()


class AsyncSdk(SyncSdk):
    def __init__(self, url, settings):
        self.transport = AsyncBreakerTransport(**NO_CERTIFICATES | settings)
        self.runner = asyncio.Runner()
        http_client = httpx2.AsyncClient(transport=self.transport)
        self.client = openai.AsyncOpenAI(
            base_url=url, api_key="none", max_retries=0, http_client=http_client
        )

    def create(self, **fields):
        return self.runner.run(super().create(**fields))

    def stream(self, max_chunks=None, **fields):
        async def read_text(stream):
            chunks = []
            async with stream:
                while len(chunks) != max_chunks and (chunk := await anext(stream, None)):
                    chunks.append(chunk)
            return join_text(chunks)

        return self.runner.run(read_text(self.create(stream=True, **fields)))

    def close(self):
        self.runner.run(self.client.close())
        self.runner.close()


def create_mock_client(handler, **settings):
    """Return a client and its transport, with `handler` in place of the network."""
    transport = BreakerTransport(httpx2.MockTransport(handler), **settings)
    return httpx2.Client(transport=transport), transport
