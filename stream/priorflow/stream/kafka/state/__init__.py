"""The stored state on Kafka: reading it back, exporting, importing and resetting it."""
