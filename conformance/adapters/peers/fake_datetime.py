"""For libraries that read the time from `datetime`. A tick is a second."""

from datetime import datetime, timedelta

TICK = timedelta(seconds=1)
EPOCH = datetime(1970, 1, 1)


class FakeDatetime:
    def __init__(self, clock):
        self.clock = clock

    def now(self, tz=None):
        return (EPOCH + self.clock() * TICK).replace(tzinfo=tz)

    utcnow = now
