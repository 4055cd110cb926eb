"""The topics on the cluster: the service's own, and its inputs."""
