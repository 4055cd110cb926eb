"""The limits on events, configs and requests. They are checked first, so nothing later can fail."""

PAYLOAD_BYTES = 16 << 20
AVRO_BYTES = 4 << 20  # A byte of Avro can become a Python object.
KEY_BYTES = 4096  # for each part of a key
KEY_PARTS = 16
CATEGORY_BYTES = 1024
CATEGORIES = 4096  # for each key
AMOUNT = 1e12  # a weight or a trial count
REJECTED_PAYLOAD_BYTES = 64 << 10
ALERT_CATEGORIES = 20  # in one drift alert, and in a record's `recent`
RECORD_INCIDENTS, RECORD_INCIDENT_BYTES = 100, 24_000  # that one record describes
METRIC_KEYS = 10_000  # of one model
RECORD_BYTES = 8 << 20  # what topics are made to take, unless the config needs more
MESSAGE_BYTES = 1_000_000  # what every own topic must take; Kafka's default was once 1,000,012

BODY_BYTES = 8 << 20  # of an HTTP request
POSTED_EVENTS = 100_000  # in one request
POSTED_EVENT_BYTES = 1_000_000  # under Kafka's default limit
PAGE_RECORDS = 1000
