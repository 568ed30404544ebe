"""Programs to run from a checkout. They are not part of the wheel."""
