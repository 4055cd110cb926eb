"""The one loop that runs tasks, over a log and a clock."""
