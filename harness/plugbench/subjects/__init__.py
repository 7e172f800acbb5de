"""What is checked, a plugin or a callable, and the jobs that run it."""
