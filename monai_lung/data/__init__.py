"""Data sets: LIDC-IDRI annotations, datalists and splits, and the phantom."""
