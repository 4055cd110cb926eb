"""Confluent's wire format: a zero byte, a schema's id in four more, then the encoded event."""
