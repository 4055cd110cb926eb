"""The HTTP API and the dashboard, and the probes that workers share with them."""
