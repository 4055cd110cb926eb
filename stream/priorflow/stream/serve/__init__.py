"""This package serves the HTTP API and the dashboard, and the probes that workers share."""
