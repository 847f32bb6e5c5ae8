"""One folder a method: its list of stages, their forecasts, and what only it uses."""
