"""Find, outline and measure lung nodules in CT. Research software, not a medical device."""

__version__ = "0.1.0"
