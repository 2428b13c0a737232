"""What results are made from, and the store that keeps the costly ones."""
