"""The stored format: records of earlier and later releases, and corrupt ones."""

import json
import shutil
from pathlib import Path

import pytest

from breaker_reference import Breaker, StoreError
from breaker_reference.stores.record import decode_record, encode_record
from breaker_reference.stores.status import read_statuses
from tests.shared.support import (
    fail_calls,
    make_call,
    read_data,
    read_status,
    wait_until,
    write_data,
)

FIXTURES = Path(__file__).parents[1] / "fixtures/2.0.0/shared"


@pytest.fixture(params=["sqlite", "redis"])
def fixture_url(request, tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    if request.param == "redis":
        return request.getfixturevalue("server").url
    return f"sqlite:///{tmp_path}/breakers.sqlite3"


def test_records_of_2_0_0_are_decoded_without_loss(fixture_url):
    statuses = read_statuses(fixture_url)
    assert [(*status[:4], status.reason) for status in statuses] == [
        ("consecutive", "closed", 2, False, ""),
        ("half-open", "half_open", 0, False, ""),
        ("killed", "closed", 1, True, "bad answers"),
        ("open", "open", 0, False, ""),
        ("window", "closed", 2, False, ""),
    ]
    for status in statuses:
        data = read_data(fixture_url, status.name)
        assert encode_record(decode_record(data)) == data


def test_breakers_continue_from_records_of_2_0_0(fixture_url):
    def make_calls(name, *outcomes, **settings):
        breaker = Breaker(name=name, store=fixture_url, **settings)
        return [make_call(breaker, outcome) for outcome in outcomes], breaker.state

    assert make_calls("consecutive", "fail") == (["closed"], "open")
    assert make_calls("killed", "ok") == (["killed"], "closed")
    assert make_calls("open", "ok") == (["cooldown"], "open")
    # The window holds fail, ok, fail, ok. The first failure leaves it at the sixth result.
    assert make_calls("window", "ok", "fail", window=5) == (["closed"] * 2, "closed")
    assert make_calls("window", "fail", window=5) == (["closed"], "open")
    # One probe has failed, and one is in flight.
    assert make_calls("half-open", "ok", probes=2, probe_timeout=None)[0] == ["probing"]
    probes = {"probes": 3, "probes_at_once": 2, "probe_failure_percent": 60, "probe_timeout": 0.001}
    assert make_calls("half-open", "ok", "fail", **probes) == (["half_open"] * 2, "open")


def test_new_settings_only_add_keys_to_format_1(url, create_breaker):
    create_breaker(window_duration=60).begin().end("fail", cause="HTTP 503")
    fields = json.loads(read_data(url))
    assert (fields["format"], fields["state"]) == (1, ["closed", 0, False, 0, 0, []])
    assert [*fields][-3:] == ["runs", "window_duration", "last_failure"]
    write_data(url, json.dumps(fields | {"added_later": 0}).encode())
    assert read_status(url).failures == 1


def test_a_later_format_is_not_overwritten(url, create_breaker, caplog):
    write_data(url, data := b'{"format": 2}')
    breaker, other = create_breaker(), create_breaker("other")
    assert fail_calls(breaker, 4) == ["closed"] * 3 + ["cooldown"]
    with pytest.raises(StoreError, match="format 2, and this release reads 1"):
        breaker.reset()
    fail_calls(other)
    assert (read_data(url), read_status(url, "other").failures) == (data, 1)
    assert caplog.text.count("format 2") == 1


def test_a_corrupt_record_is_replaced(url, create_breaker, caplog):
    breaker = create_breaker(lag=0.01)
    breaker.kill()
    fields = json.loads(read_data(url))
    values = [fields | {key: None} for key in [*fields, "runs", "window_duration", "last_failure"]]
    for text in [*map(json.dumps, [*values, fields | {"state": ["open", "x"]}, [], 1]), "{"]:
        write_data(url, text.encode())
        wait_until(lambda: read_status(url).killed)
    assert "the record is corrupt" in caplog.text


def test_a_record_that_is_deleted_directly_is_written_again(server):
    breaker = Breaker(name="api", store=server.url)
    breaker.kill()
    server.client.hdel("{breakers}:records", "api")
    wait_until(lambda: read_data(server.url) is not None)
    assert read_status(server.url).killed
