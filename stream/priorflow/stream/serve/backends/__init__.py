"""Where the API gets its records and puts its events: Kafka, or memory."""
