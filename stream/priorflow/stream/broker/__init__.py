"""A real Apache Kafka on loopback, run from its Maven Central jars."""

from priorflow.stream.broker.cluster import LocalCluster

__all__ = ["LocalCluster"]
