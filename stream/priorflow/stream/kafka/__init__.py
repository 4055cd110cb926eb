"""The worker and the topics. Only this package imports kafka-python."""
