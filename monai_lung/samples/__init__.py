"""Random training samples for each network, in NumPy."""
