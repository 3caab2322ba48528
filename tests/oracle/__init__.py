"""What the product must produce, written from the docs with NumPy and sharing no code with it."""
