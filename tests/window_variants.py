"""Conforming time windows, one for each way in which libraries align their buckets."""

from tests.plain_breaker import Plain


class Ring(Plain):
    """A ring buffer of counters with running totals, aligned to multiples of `bucket_duration`.

    With a count window, or a duration that is no multiple of a bucket, it is a `Plain`.
    """

    buckets = None
    head = total = 0
    head_start = None  # the tick at which the bucket at `head` starts; None: not yet chosen

    def __init__(self, config):
        super().__init__(config)
        duration = self.window_duration
        if duration and not self.window and duration % self.bucket_duration == 0:
            self.buckets = [[0, 0, 0] for _ in range(self.count_buckets())]

    def count_buckets(self):
        return self.window_duration // self.bucket_duration

    def choose_start(self):
        return self.now - self.now % self.bucket_duration

    def expire_results(self):
        if self.buckets is None:
            super().expire_results()
            return
        if self.head_start is None:
            self.head_start = self.choose_start()
        if elapsed := self.count_elapsed_buckets():
            for _ in range(self.count_rotations(elapsed)):
                self.rotate()
            self.move_start(elapsed)

    def count_elapsed_buckets(self):
        return (self.now - self.head_start) // self.bucket_duration

    def count_rotations(self, elapsed):
        return min(elapsed, len(self.buckets))

    def move_start(self, elapsed):
        self.head_start += elapsed * self.bucket_duration

    def rotate(self):
        self.head = (self.head + 1) % len(self.buckets)
        self.evict_bucket(self.head)

    def evict_bucket(self, index):
        self.add_to_totals(*(-count for count in self.buckets[index]))
        self.clear_bucket(index)

    def clear_bucket(self, index):
        self.buckets[index] = [0, 0, 0]

    def add_to_totals(self, results, failures, slow):
        self.total += results
        self.count += failures
        self.slow_count += slow

    def append_result(self, failed):
        if self.buckets is None:
            super().append_result(failed)
            return
        bucket = self.buckets[self.get_write_index()]
        bucket[:] = bucket[0] + 1, bucket[1] + failed, bucket[2] + self.is_result_slow
        self.add_to_totals(1, failed, self.is_result_slow)

    def get_write_index(self):
        return self.head

    def count_results(self):
        return super().count_results() if self.buckets is None else self.total

    def clear_window(self):
        super().clear_window()
        self.total = 0
        self.clear_buckets()

    def clear_buckets(self):
        for index in range(len(self.buckets or ())):
            self.clear_bucket(index)


class ShiftedRing(Ring):
    def choose_start(self):
        return self.now - (self.now - 1) % self.bucket_duration


class FirstResultRing(Ring):
    """Aligned to the first result after each closing."""

    def choose_start(self):
        return self.now

    def clear_window(self):
        super().clear_window()
        self.head_start = None


class ClosingRing(Ring):
    """Aligned to the latest closing."""

    def clear_window(self):
        super().clear_window()
        self.head_start = self.now


class RealigningRing(Ring):
    """Aligned to the first result after the whole window has expired."""

    def move_start(self, elapsed):
        super().move_start(elapsed)
        if elapsed >= len(self.buckets):
            self.head_start = self.now


class LazyBuckets(Plain):
    """A result that is too late for the newest bucket starts a new one, as in Polly."""

    def get_timestamp(self):
        newest = self.results[-1].timestamp if self.results else self.now
        return newest if self.now - newest < self.bucket_duration else self.now


class LongestDuration(Plain):
    def get_timestamp(self):
        return self.now


class ShortestDuration(Plain):
    def get_timestamp(self):
        return self.now - self.bucket_duration + 1


class VaryingDuration(LongestDuration):
    """Uses another duration within the tolerance at each evaluation."""

    def is_expired(self, age):
        return age >= self.window_duration - hash((self.now, self.calls)) % self.bucket_duration


VARIANTS = (
    *(Plain, LazyBuckets, LongestDuration, ShortestDuration, VaryingDuration),
    *(Ring, ShiftedRing, FirstResultRing, ClosingRing, RealigningRing),
)
