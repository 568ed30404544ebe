"""One call to the model over HTTP, under one deadline, with no retry and no redirect."""

import asyncio
import os
import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, suppress
from copy import replace
from functools import cache

import httpx2

from breaker_reference.http.events import MAX_SIZE, EventReader, is_event_stream, parse_json
from breaker_reference.http.outcomes import is_resource_exhaustion, parse_retry_after
from breaker_reference.http.providers import MAX_MESSAGE_LENGTH, find_error, get_field

from ._answer import Answer
from ._background import close_at_exit
from ._dialect import Dialect, is_unsupported
from ._model import Model
from ._question import Question
from ._reasons import NoAnswer
from ._redact import redact_key, redact_key_fragments
from ._reply import OnText, Reply, convert_error
from ._terminal import escape_line

MAX_DETAIL_LENGTH = 300  # characters of a server's message that are passed on
DRAIN_TIMEOUT = 0.25  # seconds to wait for a stream's end after [DONE], to reuse its connection


class Server:
    """Asks one model, and caches the dialect that worked."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._dialect = Dialect.guess(model)
        self._confirmed_endpoint = ""  # the last one that replied with anything but 404

    async def ask(self, question: Question, on_text: OnText | None) -> Answer | NoAnswer:
        """With `on_text` the reply is streamed, and `on_text` gets each piece."""
        model, response = self._model, None
        loop = asyncio.get_running_loop()
        semaphore, started_at = _get_semaphore(loop), loop.time()
        queue_time = model.deadline if semaphore.locked() else 0
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(model.deadline):
                    await stack.enter_async_context(semaphore)
                    queue_time = min(queue_time, loop.time() - started_at)
                    response = await self._send_request(question, on_text is not None)
                    await stack.enter_async_context(aclosing(response))
                    chunks = await stack.enter_async_context(aclosing(response.aiter_bytes()))
                    answer = await _read_answer(response, chunks, Reply(question, on_text))
                await _drain_body(chunks)
            return replace(answer, model=answer.model and self._sanitize_text(answer.model))
        except NoAnswer as error:
            failure = error
        except TimeoutError:
            failure = NoAnswer("deadline", f"{model.deadline:g} s", "DeadlineExceeded")
            if queue_time > model.deadline / 2:
                failure.reason = "shortage"
        except Exception as error:  # TLS, proxy and socket errors are not all httpx2's own
            failure = NoAnswer("unreachable", str(error) or repr(error), type(error).__name__)
            if is_resource_exhaustion(error):
                failure.reason = "shortage"
            elif response:
                failure.reason = "cut_short"
        detail = failure.detail
        if failure.reason == "key_refused":
            detail = redact_key_fragments(detail[:MAX_MESSAGE_LENGTH], model.key)
        retry_after = parse_retry_after(response.headers) if response else failure.retry_after
        return replace(failure, detail=self._sanitize_text(detail), retry_after=retry_after)

    async def _send_request(self, question: Question, stream: bool) -> httpx2.Response:
        """Return a 200 response. A request that failed on a wrong guess is corrected and resent."""
        model, dialect = self._model, self._dialect
        uses_tls = model.url.lower().startswith("https:")
        client = _get_client(asyncio.get_running_loop(), model.is_local, uses_tls)
        failures: dict[Dialect, NoAnswer] = {}
        while dialect not in failures:
            request = dialect.build_request(model, question, stream)
            response = await client.send(request, stream=True)
            if (status := response.status_code) == 200:
                self._dialect, self._confirmed_endpoint = dialect, dialect.endpoint
                return response
            error = await _read_error(response)
            failures[dialect] = self._convert_error(response, error, question)
            if status != 404:
                self._confirmed_endpoint = dialect.endpoint
            elif self._confirmed_endpoint == dialect.endpoint:
                self._confirmed_endpoint = ""  # the next call tries both paths again
                break
            dialect = dialect.correct_guess(model, status, error, stream)
        # A second 404 concerns a guessed path, so the first error is the more informative.
        first, *others = failures.values()
        raise others[-1] if others and status != 404 else first

    def _convert_error(
        self, response: httpx2.Response, error: object, question: Question
    ) -> NoAnswer:
        failure = convert_error(response.status_code, error, question)
        failure.retry_after = parse_retry_after(response.headers)
        parameter = str(get_field(error, "param")).partition(".")[0]
        if failure.reason == "bad_request" and any(
            field == parameter or (field not in question.text and is_unsupported(field, error))
            for field in self._model.extra_body
        ):
            failure.reason = "bad_setting"
        return failure

    def _sanitize_text(self, text: str) -> str:
        # Truncating first could leave half of the key.
        return escape_line(redact_key(text, self._model.key)[:MAX_DETAIL_LENGTH])


@cache
def _get_semaphore(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """Limits concurrent calls, to leave a quarter of the file descriptors to the program."""
    max_files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return asyncio.Semaphore(max_files * 3 // 4 if max_files > 0 else sys.maxsize)


@cache
def _get_client(loop: asyncio.AbstractEventLoop, is_local: bool, tls: bool) -> httpx2.AsyncClient:
    """Connections belong to a loop, and every assistant in the process shares them."""
    # Many servers close idle connections at 5 s, and losing that race would count as a failure.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=4)
    # Loading the trusted certificates is slow, so plain HTTP gets an empty context.
    verify = tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # An explicit transport disables the environment's proxies, which must not see a local call.
    transport = httpx2.AsyncHTTPTransport(verify=verify, limits=limits) if is_local else None
    client = httpx2.AsyncClient(timeout=None, limits=limits, transport=transport)

    async def close_client() -> None:
        _get_client.cache_clear()  # a later exit handler may still ask
        await client.aclose()

    close_at_exit(loop, close_client)
    return client


async def _read_answer(
    response: httpx2.Response, chunks: AsyncIterator[bytes], reply: Reply
) -> Answer:
    reader, size, is_last = EventReader(), 0, False
    is_stream = is_event_stream(response.headers)
    while not is_last:
        chunk = await anext(chunks, b"")
        size += len(chunk)
        is_last = not chunk or (size > MAX_SIZE and not reader.is_event_stream)
        for event in reader.flush() if is_last else reader.feed(chunk):
            if event.is_done:
                return reply.build_answer()
            reply.add_event(event, is_stream=(is_stream := reader.is_event_stream))
    if is_stream and not reply.finish_reason:
        raise NoAnswer("cut_short", "the stream ended with neither a finish_reason nor [DONE]")
    return reply.build_answer()


async def _read_error(response: httpx2.Response) -> object:
    body = bytearray()
    async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_SIZE:
                return ""
    parsed, text = parse_json(bytes(body)), body.decode(errors="replace").strip()
    return find_error(parsed) or parsed or ("" if text.startswith(("<", "{", "[")) else text)


async def _drain_body(chunks: AsyncIterator[bytes]) -> None:
    with suppress(Exception):  # the answer is complete, whatever follows it
        async with asyncio.timeout(DRAIN_TIMEOUT):
            async for _ in chunks:
                pass
