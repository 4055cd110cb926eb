"""Source and shard tasks, and the formats that they store. No I/O and no clock."""
