"""The stage that says what kind each nodule is."""
