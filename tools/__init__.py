"""Programs that keep the repository in step with the machine. They are not in the wheel."""
