"""What the user asks for: options, inputs, sizes and check files."""
