class Clock:
    """A fake clock that returns `now`."""

    now = 0.0

    def __call__(self):
        return self.now
