"""What a job records, and that recording leaves it as it was."""
