"""Whole workers on a simulated Kafka, in simulated time. One seed gives one schedule.

Only the four clients of `kafka.adapter` and the clock are replaced. All else is the product's own
code: the retry loop, sessions, restores, the commit, the tasks and the stored formats.
"""
