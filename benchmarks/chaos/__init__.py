"""Real workers on real brokers, under load and faults, checked against an independent count."""
