"""docs/http.md matches the code."""

import asyncio
import re

import httpx2
import openai
import pytest
from starlette.applications import Starlette
from starlette.routing import Route
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from breaker_reference import Skipped
from breaker_reference.http.providers import ENDPOINTS
from examples.scripted_server import Response
from tests.assistant.support import ROOT, read_tables
from tests.http.support import QUESTION

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/http.md").read_text("utf-8"), re.S)


@pytest.fixture
def namespace(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    namespace = {}
    for block in BLOCKS:
        exec(block, namespace)
    assert (namespace["ask"]("q"), namespace["response"].status_code) == ("a good answer", 200)
    server.requests.clear()
    server.script = lambda request: Response([b"{}"], 503, {"retry-after-ms": "1"})
    with namespace["client"]:
        yield namespace


def test_each_of_the_sdks_retries_counts_and_a_skip_stops_them(server, namespace):
    namespace["client"] = namespace["client"].with_options(max_retries=10)
    assert (namespace["ask"]("q"), len(server.requests)) == ("Unavailable after HTTP 503.", 3)


def test_a_skip_stops_the_callers_own_retries(server, namespace):
    errors = (openai.APIConnectionError, openai.InternalServerError, openai.RateLimitError)
    retry = Retrying(retry=retry_if_exception_type(errors), stop=stop_after_attempt(10))
    with pytest.raises(Skipped):
        retry(namespace["client"].with_options(max_retries=0).chat.completions.create, **QUESTION)
    assert (retry.statistics["attempt_number"], len(server.requests)) == (4, 3)


def test_the_page_lists_every_endpoint():
    [table] = [table for table in read_tables("docs/http.md") if "path" in table[0]]
    documented = [tuple(re.findall("`(.*?)`", row["path"])) for row in table]
    assert documented == [endpoint.paths for endpoint in ENDPOINTS]


def test_the_web_handler_answers_a_skip_with_503_and_retry_after(namespace):
    def ask_model(request):
        namespace["client"].chat.completions.create(**QUESTION)

    app = Starlette(
        routes=[Route("/", ask_model)], exception_handlers={Skipped: namespace["handle_skip"]}
    )
    with pytest.raises(openai.InternalServerError):
        ask_model(None)  # its three attempts open the breaker
    browser = httpx2.AsyncClient(transport=httpx2.ASGITransport(app))
    response = asyncio.run(browser.get("http://app.invalid/"))
    assert response.status_code == 503
    assert 1 <= int(response.headers["Retry-After"]) <= 30
