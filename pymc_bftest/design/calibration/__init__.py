"""`calibrate`, its statistics and its result."""
