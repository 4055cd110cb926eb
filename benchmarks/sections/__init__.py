"""The measurements. Each is a function from a `Plan` to rows of results."""
