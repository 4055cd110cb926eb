"""False alarms and delays of the drift detectors, beside river's."""
