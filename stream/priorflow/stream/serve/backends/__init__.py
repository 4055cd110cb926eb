"""A backend gives the API its records and takes its events, through Kafka or in memory."""
