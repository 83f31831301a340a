"""Find, outline and measure nodules, given a function from image batch to probabilities."""
