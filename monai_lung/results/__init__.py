"""The output folder: findings, decisions, and which files are ours."""
