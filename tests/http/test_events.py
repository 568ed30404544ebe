import codecs
import itertools
import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from breaker_reference.http.events import MAX_SIZE, Event, EventReader

BLOCKS = {
    b'data: {"a": 1}\n\n': Event("", b'{"a": 1}'),
    b"event: error\ndata:one\nid: 7\ndata: two\n\n": Event("error", b"one\ntwo"),
    b": a comment\ndata: [DONE]\n\n\n": Event("", b"[DONE]"),
    "data: \u2028ö\n\n".encode(): Event("", "\u2028ö".encode()),
    b": a comment alone\n\n": None,
    b"\n": None,
}


@given(
    st.lists(st.sampled_from(list(BLOCKS)), max_size=6),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.sampled_from([b"", codecs.BOM_UTF8]),
    st.lists(st.integers(0, 20), min_size=1, max_size=5),
)
def test_events_are_the_same_however_the_bytes_are_split(blocks, newline, bom, sizes):
    data = bom + b"".join(blocks).replace(b"\n", newline)
    reader, events = EventReader(), []
    for size in itertools.cycle([*sizes, 1]):
        events += reader.feed(data[:size])
        if not (data := data[size:]):
            break
    assert events == [BLOCKS[block] for block in blocks if BLOCKS[block]]


def test_an_endless_event_takes_bounded_memory_and_the_next_is_read():
    reader, chunk = EventReader(), b"data: " + b"x" * 2**16 + b"\n"
    tracemalloc.start()
    try:
        assert not any(reader.feed(chunk) for _ in range(500))
        assert tracemalloc.get_traced_memory()[1] < 2 * MAX_SIZE
    finally:
        tracemalloc.stop()
    assert reader.feed(b"\ndata: next\n\n")[1:] == [Event("", b"next")]
