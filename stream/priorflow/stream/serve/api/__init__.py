"""This package has the routes of the API, and the bodies that they take and give."""
