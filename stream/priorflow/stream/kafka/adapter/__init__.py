"""kafka-python's clients, a batch at a time and with their known faults closed.

Every use of kafka-python's internals is in this package, which is why its version is pinned.
"""
