"""One module for each command of `breaker-spec`, each with `main(args) -> exit code`."""
