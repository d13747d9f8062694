"""The samples of the families with layers that keep a state."""

SAMPLES: dict = {}
