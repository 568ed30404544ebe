"""The assistant: a request to the model through a breaker, and a fallback if it has no answer."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, Unpack, cast

from breaker_reference import Breaker, Permit, Skipped, State
from breaker_reference._keywords import RuleOptions
from breaker_reference.http.outcomes import is_resource_exhaustion

from ._answer import Answer
from ._background import run_in_thread, submit_coroutine
from ._fallback import choose_fallback
from ._home import Home, find_home
from ._model import Model
from ._notices import NOTICES, Language
from ._question import Conversation, Question, parse_question
from ._reasons import NEEDS_OPERATOR, REASONS, NoAnswer, is_operator_cause
from ._redact import contains_secret_key
from ._saved import SavedAnswers
from ._server import Server
from ._switch import Kill, KillSwitch


@dataclass(slots=True)
class _Call:
    question: Question
    forget_count: int  # when the call began
    result: Answer | NoAnswer
    found: State | None = None
    future: Future[Answer | NoAnswer] | None = None


class Assistant:
    """A model behind a breaker. Threads and tasks may share one, and it needs no closing.

    model     the default is `Model.from_env()`
    home      the directory for saved answers and the kill switch
    language  of the notices
    saved     `SavedAnswers` with other limits than the default, or False to save nothing
    settings  those of `Breaker` that decide when it skips, and `store`, `lag` and `clock`

    A question is a string or a list of messages. A saved answer is served only under the `scope`
    that it was saved under. `sample` is a recorded answer to fall back on.
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        home: Home = None,
        language: Language = "en",
        saved: SavedAnswers | bool | None = None,
        **settings: Unpack[RuleOptions],
    ) -> None:
        if unknown := settings.keys() - RuleOptions.__optional_keys__:
            raise TypeError(f"Assistant() got an unexpected keyword argument {min(unknown)!r}")
        if not isinstance(model, Model | None):
            raise TypeError(f"model must be a Model, not {type(model).__name__}")
        if not isinstance(saved, SavedAnswers | bool | None):
            raise TypeError(f"saved must be SavedAnswers or False, not {type(saved).__name__}")
        if language not in NOTICES:
            raise ValueError(f"language must be one of {', '.join(NOTICES)}, not {language!r}")
        self.model = model or Model.from_env()
        self.language = language
        self.saved = SavedAnswers(home) if saved is None or saved is True else saved or None
        self.kill_switch = KillSwitch(home)
        if home and self.saved and self.saved.path.parent == find_home(None) != find_home(home):
            raise ValueError("saved would store answers outside home; pass home to SavedAnswers()")
        # Only a stream that nobody reads outlasts this.
        settings.setdefault("probe_timeout", 2 * self.model.deadline)
        name = self.model.breaker_name
        self.breaker = Breaker(name=name, kill_switch=self.kill_switch.read, **settings)
        self._server = Server(self.model)
        self._is_shadow = settings.get("shadow")  # then no call has to wait for the cooldown

    def ask(self, question: Conversation, *, scope: str = "", sample: str | None = None) -> Answer:
        [answer] = self._run_call(parse_question(question, self.model, scope, sample), stream=False)
        return cast(Answer, answer)

    async def ask_async(
        self, question: Conversation, *, scope: str = "", sample: str | None = None
    ) -> Answer:
        parsed = parse_question(question, self.model, scope, sample)
        [answer] = [item async for item in self._run_call_async(parsed, stream=False)]
        return cast(Answer, answer)

    def stream(
        self, question: Conversation, *, scope: str = "", sample: str | None = None
    ) -> Generator[str | Answer]:
        """Yield the model's text in pieces, then one `Answer`, which replaces the pieces."""
        return self._run_call(parse_question(question, self.model, scope, sample), stream=True)

    def stream_async(
        self, question: Conversation, *, scope: str = "", sample: str | None = None
    ) -> AsyncGenerator[str | Answer]:
        """As `stream`, for `async for`."""
        parsed = parse_question(question, self.model, scope, sample)
        return self._run_call_async(parsed, stream=True)

    def _run_call(self, question: Question, stream: bool) -> Generator[str | Answer]:
        call = self._create_call(question)
        try:
            permit = self.breaker.begin() if self.model.url else None
        except Skipped as skip:
            permit, call.result, call.found = None, NoAnswer(skip.reason), skip.found
        if permit:
            try:
                queue: SimpleQueue[str | None] = SimpleQueue()
                self._start_request(call, permit, stream, queue.put)
                while piece := queue.get():
                    yield piece
            except GeneratorExit:
                call.result = NoAnswer("answered")  # the reader has stopped after some text
                raise
            except BaseException as error:
                permit.interrupted(error)
                raise
            finally:
                permit.end(**_finish_request(call))
        yield self._build_answer(call)

    async def _run_call_async(
        self, question: Question, stream: bool
    ) -> AsyncGenerator[str | Answer]:
        call = self._create_call(question)
        try:
            permit = await self.breaker.begin_async() if self.model.url else None
        except Skipped as skip:
            permit, call.result, call.found = None, NoAnswer(skip.reason), skip.found
        if permit:
            try:
                queue: asyncio.Queue[str | None] = asyncio.Queue()
                put = partial(_put_threadsafe, asyncio.get_running_loop(), queue)
                self._start_request(call, permit, stream, put)
                while piece := await queue.get():
                    yield piece
            except GeneratorExit:
                call.result = NoAnswer("answered")
                raise
            except BaseException as error:
                permit.interrupted(error)  # a failure if the caller's timeout caused it
                raise
            finally:
                await permit.end_async(**_finish_request(call))
        # Not in the loop's executor, which a locked file would exhaust.
        try:
            answer = run_in_thread(partial(self._build_answer, call))
        except RuntimeError:  # no thread can be started
            yield self._build_answer(call)
        else:
            yield await asyncio.wrap_future(answer)

    def _create_call(self, question: Question) -> _Call:
        result = NoAnswer("stopped" if self.model.url else "not_configured")
        return _Call(question, self.saved.count_forgets() if self.saved else 0, result)

    def _start_request(
        self, call: _Call, permit: Permit, stream: bool, put: Callable[[str | None], object]
    ) -> None:
        """`put` gets each piece of a stream, and None at the end."""
        call.found = permit.found
        ask = partial(self._server.ask, call.question, put if stream else None)
        try:
            call.future = submit_coroutine(ask)
        except Exception as error:
            if not is_resource_exhaustion(error):
                raise
            call.result = NoAnswer("shortage", str(error))
            put(None)
        else:
            call.future.add_done_callback(lambda future: future.cancelled() or put(None))

    def _build_answer(self, call: _Call) -> Answer:
        if isinstance(answer := call.result, NoAnswer):
            answer = self._build_fallback(call.question, answer)
        elif self.saved and not (
            answer.truncated or contains_secret_key(answer.text, self.model.key)
        ):
            self.saved.save(call.question.digest, answer.text, forget_count=call.forget_count)
        return replace(answer, found=call.found)

    def _build_fallback(self, question: Question, error: NoAnswer) -> Answer:
        # The switch is read again, since it may have been turned on while the call was in flight.
        snapshot, kill = self.breaker.snapshot(), None
        if snapshot.killed or error.reason == "killed":
            kill = self.kill_switch.read() or Kill()
            if error.reason == "killed":
                error = NoAnswer("killed", kill.reason)
        opened_by = snapshot.last_failure if snapshot.state is not State.CLOSED else None
        return choose_fallback(
            error,
            self.language,
            max_tokens=self.model.max_tokens,
            kill=kill,
            find_saved=lambda: self.saved.find(question.digest) if self.saved else None,
            sample=question.sample,
            needs_operator=error.reason in NEEDS_OPERATOR or is_operator_cause(opened_by),
            retry_after=None if self._is_shadow else snapshot.retry_after,
        )


def _finish_request(call: _Call) -> dict[str, Any]:
    """Take the request's result, or cancel it. Returns the arguments of `Permit.end`."""
    if call.future and not call.future.cancel():
        call.result = call.future.result()
    outcome = REASONS[call.result.reason].outcome or "abandon"
    if isinstance(error := call.result, NoAnswer) and outcome == "fail":
        return {"outcome": outcome, "min_wait": error.retry_after, "cause": error.format_cause()}
    return {"outcome": outcome}


def _put_threadsafe[T](loop: asyncio.AbstractEventLoop, queue: asyncio.Queue[T], item: T) -> None:
    with suppress(RuntimeError):  # the reader's loop has closed
        loop.call_soon_threadsafe(queue.put_nowait, item)
