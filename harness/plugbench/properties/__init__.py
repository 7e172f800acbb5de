"""What an op is checked for: the table of properties, and the code of each."""
