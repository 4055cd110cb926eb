"""A prior source gives each posterior its prior and its faded evidence. State holds neither."""
