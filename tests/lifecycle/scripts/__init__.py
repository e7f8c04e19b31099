"""Programs that tests run in a subprocess. Each takes a model directory and prints JSON."""
