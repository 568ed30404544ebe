"""Pure functions that update a record: for a request, after data loss, and after a clock jump."""

from .._circuit import apply_min_wait, get_last_failure
from .._core import is_success_ignored, step
from .._listeners import Transition, is_notable
from .._settings import Settings
from .._state import Begin, Closed, CoreState, End, Event, HalfOpen, Open, Reset, Successes, Switch
from .._window import Window
from .record import PastChange, Record
from .request import Request

MAX_CHANGES = 8
MAX_FAILURE_TIMES = 32
MAX_REASON_LENGTH = 2000  # every process reads the reason with the state
MIN_CLOCK_JUMP = 1_000_000  # microseconds; a smaller difference may be network latency


def apply_request(
    settings: Settings, record: Record, request: Request, event: Event, timestamp: int
) -> tuple[Record, Transition]:
    """Apply `event`, which `request` queued at `timestamp`. Return `record` itself if unchanged."""
    before, result = record.state, request.result
    if isinstance(event, End) and result.min_wait:
        event = apply_min_wait(settings, before, event, result.min_wait)
    is_success = isinstance(event, End | Successes) and result.outcome == "ok"
    if is_success and is_success_ignored(settings, before):
        return record, Transition(before, event, before)
    after, answer = step(settings, before, event)
    if isinstance(event, Switch):
        record = _update_kill_fields(record, event.killed, timestamp, request.reason)
    elif after is before:
        return record, Transition(before, event, before, answer=answer)
    elif after.generation != before.generation:
        after = after._replace(generation=max(after.generation, timestamp))
        record = record._replace(failure_times=())
    elif isinstance(before, Closed) and isinstance(after, Closed):
        record, after = _update_counts(settings, record, before, after, timestamp)
    if is_notable(before, after):
        record = _append_change(record, event, after, timestamp)
    cause = get_last_failure(record.last_failure, settings, before, event, after, result.cause)
    transition = Transition(before, event, after, cause, request.reason, answer=answer)
    return record._replace(state=after, last_failure=cause), transition


def list_remote_transitions(known: Record, record: Record) -> list[Transition]:
    """Return the changes that `record` has had since it was `known`."""
    transitions, before = [], known.state
    for timestamp, event_type, after in record.changes:
        if timestamp > _get_last_change_time(known):
            event = Reset(timestamp) if event_type == "reset" else Begin(timestamp)
            transitions.append(
                Transition(before, event, after, record.last_failure, record.reason, is_local=False)
            )
            before = after
    return transitions


def restore_lost_data(record: Record, known: Record) -> Record:
    """Add to `record` a later kill, resume or generation that this process has in `known`."""
    if known.switched_at > record.switched_at:
        record = record._replace(
            state=record.state._replace(killed=known.state.killed),
            switched_at=known.switched_at,
            killed_since=known.killed_since,
            reason=known.reason,
        )
    if known.state.generation > record.state.generation:
        state = known.state._replace(killed=record.state.killed)
        record = record._replace(state=state, last_failure=known.last_failure)
    return record


def correct_clock_jump(record: Record, now: int) -> Record:
    """If the store's clock has jumped back, move the times in `record` back by as much."""
    jump, state = now - record.written_at, record.state
    if jump > -MIN_CLOCK_JUMP:
        return record
    if isinstance(state, Open):
        state = state._replace(open_until=state.open_until + jump)
    elif isinstance(state, HalfOpen):
        probes = (probe._replace(began_at=probe.began_at + jump) for probe in state.live_probes)
        state = state._replace(live_probes=tuple(probes))
    elif record.window_duration:
        runs = (run._replace(timestamp=run.timestamp + jump) for run in state.window.list_runs())
        state = state._replace(window=Window.from_runs(runs))
    return record._replace(state=state, written_at=now, failure_times=())


def _update_counts(
    settings: Settings, record: Record, before: Closed, after: Closed, timestamp: int
) -> tuple[Record, Closed]:
    """Keep the count that `settings` do not use, since a process with other settings may."""
    record = record._replace(
        has_window=settings.has_window, window_duration=settings.window_duration or 0
    )
    if settings.has_window:
        return record, after._replace(consecutive_failures=before.consecutive_failures)
    if failure_count := after.consecutive_failures:
        times = sorted([*record.failure_times, timestamp])[-MAX_FAILURE_TIMES:]
    else:
        # A success is written late, so it must not clear the failures that ended after it.
        times = [time for time in record.failure_times if time > timestamp]
        is_oldest = times and len(times) == len(record.failure_times)
        failure_count = before.consecutive_failures if is_oldest else len(times)
    after = after._replace(consecutive_failures=failure_count, window=before.window)
    return record._replace(failure_times=tuple(times)), after


def _update_kill_fields(record: Record, is_killed: bool, timestamp: int, reason: str) -> Record:
    record = record._replace(switched_at=max(timestamp, record.switched_at + 1))
    reason = reason[:MAX_REASON_LENGTH]
    if is_killed and record.state.killed:
        return record._replace(reason=reason or record.reason)
    return record._replace(killed_since=timestamp if is_killed else 0, reason=reason)


def _append_change(record: Record, event: Event, state: CoreState, timestamp: int) -> Record:
    change = PastChange(
        max(timestamp, _get_last_change_time(record) + 1),
        type(event).__name__.lower(),
        Closed(state.generation, state.killed) if isinstance(state, Closed) else state,
    )
    return record._replace(changes=(*record.changes, change)[-MAX_CHANGES:])


def _get_last_change_time(record: Record) -> int:
    return record.changes[-1].timestamp if record.changes else 0
