"""The worker's own tasks, driven in memory: for `replay` and the demo."""
