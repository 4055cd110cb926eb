"""The service in memory: for `replay`, `check` and the demo."""
