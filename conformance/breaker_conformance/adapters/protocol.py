"""Adapter protocol 1: its messages, and an adapter for a breaker in this process."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched
from typing import Annotated, Any, NamedTuple, Protocol

import msgspec

from breaker_spec import TICK_LIMIT, InvalidSettingError

from ..model.case import Case
from ..model.config import Config, normalize_integer, parse_config
from ..model.errors import CannotJudge, escape_text
from ..model.oracle import Answer
from ..model.trace import FEATURES, Begin, Call, Step

PROTOCOL_VERSION = 1
MAX_TICK = TICK_LIMIT - 1

type Settings = Mapping[str, int] | Iterable[Mapping[str, int]]  # one config, or several
type Json = dict[str, Any]


class Handshake(msgspec.Struct, omit_defaults=True):
    """The first line that an adapter prints."""

    protocol: int
    name: str | None = None
    features: list[str] | None = None
    settings: list[Json] | None = None
    max_tick: Annotated[int, msgspec.Meta(ge=1)] | None = None
    races: bool | None = None


class Request(NamedTuple):
    """Steps for a new breaker, without expected answers. `name` is only for error messages."""

    name: str
    config: Config
    steps: Sequence[Step]
    race: tuple[int, ...] = ()  # indices of two concurrent steps, or of one call to cancel


class Reply(msgspec.Struct, omit_defaults=True):
    """The line that answers a request. `note` is shown with a finding."""

    results: list[Answer] | None = None
    unsupported: str | None = None
    error: str | None = None
    note: Any = None
    race: str | None = None


class Adapter(Protocol):
    name: str
    features: Sequence[str]
    settings: Sequence[Config]  # the only configs that it accepts; empty if it accepts any
    max_tick: int  # bounds the time of each step plus the longest duration in its request
    races: bool  # whether it accepts requests with `race`

    def run(self, requests: Sequence[Case | Request]) -> list[Reply]:
        """Returns one reply for each request."""

    def restart(self) -> bool:
        """Discards all state of earlier requests. Returns False if that is not possible."""


class ProtocolError(ValueError):
    """A message that the protocol does not allow."""


class Unsupported(Exception):
    """Raised by an in-process adapter for settings or steps that its breaker does not accept."""


def parse_features(features: Iterable[str]) -> tuple[str, ...]:
    declared = tuple(features)
    for feature in declared:
        if feature not in FEATURES:
            raise ProtocolError(f"unknown feature {feature!r:.80}; use {', '.join(FEATURES)}")
    if "probe_timeout" in declared and "overlap" not in declared:
        raise ProtocolError("the feature probe_timeout needs overlap")
    return declared


def parse_settings(settings: Settings | None) -> tuple[Config, ...]:
    if settings is None:
        return ()
    configs = []
    for number, config in enumerate([settings] if isinstance(settings, Mapping) else settings, 1):
        # As in a trace, null is the same as a missing key, and 5.0 is an integer.
        values = {
            key: normalize_integer(value) for key, value in config.items() if value is not None
        }
        try:
            configs.append(parse_config(values))
        except InvalidSettingError as error:
            raise ProtocolError(f"settings, config {number}: {error}") from None
    if not configs:
        raise ProtocolError("settings holds no config; omit it if the breaker accepts any")
    return tuple(dict.fromkeys(configs))


def parse_max_tick(max_tick: int | None) -> int:
    if max_tick is not None and (type(max_tick) is not int or max_tick < 1):
        raise ProtocolError(f"max_tick must be a positive integer, not {max_tick!r:.80}")
    return min(max_tick or MAX_TICK, MAX_TICK)


def encode_request(request: Case | Request) -> bytes:
    message: Json = {"config": request.config, "steps": request.steps}
    if isinstance(request, Request) and request.race:
        message["race"] = request.race
    return msgspec.json.encode(message) + b"\n"


def decode_handshake(line: bytes) -> Handshake:
    version = _decode_line(line, dict, "its first line, the handshake,").get("protocol")
    if version != PROTOCOL_VERSION:
        is_newer = isinstance(version, int) and version > PROTOCOL_VERSION
        hint = "; upgrade breaker-spec" if is_newer else ""
        raise ProtocolError(f"it uses protocol {version!r:.80}, not {PROTOCOL_VERSION}{hint}")
    handshake = _decode_line(line, Handshake, "its handshake")
    parse_features(handshake.features or ())
    parse_settings(handshake.settings)
    return handshake


def decode_reply(line: bytes, request: Case | Request) -> Reply:
    reply, steps = _decode_line(line, Reply, "its reply"), request.steps
    is_race = reply.race is not None and isinstance(request, Request) and request.race
    if is_race or reply.error is not None or reply.unsupported is not None:
        return reply
    if reply.results is None:
        raise ProtocolError(f"its reply has no results, unsupported or error: {_quote_line(line)}")
    if len(reply.results) != len(steps):
        raise ProtocolError(f"it gave {len(reply.results)} results for {len(steps)} steps")
    for number, (step, answer) in enumerate(zip(steps, reply.results, strict=True), 1):
        if answer.admitted is None and isinstance(step, (Call, Begin)):
            raise ProtocolError(f"its result for step {number} has no `admitted`")
    return reply


def _decode_line[T](line: bytes, message_type: type[T], subject: str) -> T:
    try:
        return msgspec.json.decode(line.removeprefix(b"\xef\xbb\xbf"), type=message_type)
    except msgspec.ValidationError as error:
        cause = f"is malformed: {error}"
    except msgspec.DecodeError, UnicodeError, RecursionError:
        cause = "is not JSON (print logs to stderr)"
    raise ProtocolError(f"{subject} {cause}: {_quote_line(line)}")


def _quote_line(line: bytes) -> str:
    return escape_text(line[:400].decode(errors="replace").strip(), 120) or "an empty line"


class InProcess:
    """An adapter made of a Python function.

    `run(config, steps)` builds a new breaker and returns one dict for each step. `features`,
    `name`, `settings` and `max_tick` are those of the handshake.
    """

    races = False

    def __init__(
        self,
        run: Callable[[Json, list[Json]], Iterable[Json]],
        features: Iterable[str] = (),
        name: str = "adapter",
        settings: Settings | None = None,
        max_tick: int | None = None,
    ) -> None:
        self._run = run
        self.features: Sequence[str] = parse_features(features)
        self.name = name
        self.settings: Sequence[Config] = parse_settings(settings)
        self.max_tick = parse_max_tick(max_tick)

    def run(self, requests: Sequence[Case | Request]) -> list[Reply]:
        return [self._run_request(request) for request in requests]

    def restart(self) -> bool:
        return False

    def _convert_steps(self, steps: Sequence[Step]) -> Any:
        return msgspec.to_builtins(steps)

    def _encode_reply(self, request: Case | Request) -> bytes:
        try:
            results = self._run(request.config.to_dict(), self._convert_steps(request.steps))
            # In batches, so that the dicts of a long trace are never all in memory.
            batches = batched(results, 1000, strict=False)
            return b'{"results":[%b]}' % b",".join(msgspec.json.encode(b)[1:-1] for b in batches)
        except Unsupported as reason:
            return msgspec.json.encode(Reply(unsupported=str(reason)))
        except Exception as error:
            return msgspec.json.encode(Reply(error=repr(error)))

    def _run_request(self, request: Case | Request) -> Reply:
        try:
            return decode_reply(self._encode_reply(request), request)
        except ProtocolError as error:
            raise CannotJudge(f"{self.name}: trace {escape_text(request.name)}: {error}") from None
