"""This package delivers alerts to the receivers in `notify`. It knows nothing of Kafka.

A host gives each published alert to a `Ledger`, which files it in each receiver's `Outbox`, and
stores the ledger's changes. A `Courier` for each receiver sends what is due.
"""
