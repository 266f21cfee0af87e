"""Results for people: the rows of a run, their charts, and the HTML page."""
