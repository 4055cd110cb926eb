"""Default settings on a year of flights, and on a fleet of services with cycles."""

import numpy as np
import pytest

from benchmarks.drift import fleet, real

# From the data's own documentation: the days with the highest share of flights cancelled.
WORST = "01-30 02-08 02-09 03-06 03-08 05-23 06-24 06-28 07-10 07-22 09-12 12-05 12-10 12-14 12-17"


def test_the_worst_days_for_flights_have_an_incident_open(public_data):
    _, flights = next(real.streams(public_data))
    worst = {np.datetime64(f"2013-{day}") for day in WORST.split()}
    assert real.worst_days(flights) == worst
    incidents, days = real.priorflow(flights)
    assert len(days & worst) >= 13
    assert incidents <= 60
    assert len(days) < 365 / 2  # It does not get there by being open most of the time.


@pytest.mark.slow
def test_a_fleet_is_quiet_until_something_goes_wrong():
    made = fleet.Fleet(2000)
    assert max(fleet.quiet(made).values()) <= 6
    waits = {name: np.median(each) for name, each in fleet.delays(made).items()}
    assert waits["spike, 50"] <= 1
    assert waits["spike, 5"] <= 6
    assert waits["slide in week 2"] <= 36 * 60
    assert waits["silence"] <= 15
