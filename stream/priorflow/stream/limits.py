"""The limits on events and configs. Sources enforce them, so nothing later can fail on an event."""

PAYLOAD_BYTES = 16 << 20
AVRO_BYTES = 4 << 20  # A byte of Avro can become a Python object.
KEY_BYTES = 4096  # for each part of a key
KEY_PARTS = 16
CATEGORY_BYTES = 1024
CATEGORIES = 4096  # for each key
AMOUNT = 1e12  # a weight or a trial count
REJECTED_PAYLOAD_BYTES = 64 << 10
RECORD_BYTES = 8 << 20  # what the limits above keep every record under
