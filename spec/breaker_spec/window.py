"""The results in a window, as an immutable queue."""

from typing import NamedTuple


class Bucket(NamedTuple):
    """A run of results with the same timestamp."""

    timestamp: int
    result_count: int


class Window(NamedTuple):
    """Both fields are ordered oldest first."""

    marks: str = ""  # one for each result: "o" for ok, "f" for fail, in upper case if slow
    buckets: tuple[Bucket, ...] = ()  # empty if the results have no timestamps

    @property
    def result_count(self) -> int:
        return len(self.marks)

    @property
    def failure_count(self) -> int:
        return self.marks.count("f") + self.marks.count("F")

    @property
    def slow_count(self) -> int:
        return self.marks.count("O") + self.marks.count("F")

    def append(self, failed: bool, slow: bool, timestamp: int | None) -> Window:
        mark = "f" if failed else "o"
        marks = self.marks + (mark.upper() if slow else mark)
        if timestamp is None:
            return Window(marks)
        if self.buckets and self.buckets[-1].timestamp == timestamp:
            newest = Bucket(timestamp, self.buckets[-1].result_count + 1)
            return Window(marks, (*self.buckets[:-1], newest))
        return Window(marks, (*self.buckets, Bucket(timestamp, 1)))

    def drop_oldest(self, count: int) -> Window:
        marks = self.marks[count:]
        for index, bucket in enumerate(self.buckets):
            if count < bucket.result_count:
                oldest = Bucket(bucket.timestamp, bucket.result_count - count)
                return Window(marks, (oldest, *self.buckets[index + 1 :]))
            count -= bucket.result_count
        return Window(marks)


EMPTY_WINDOW = Window()
