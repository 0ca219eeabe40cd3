"""Writing a stored model as a checked file: quantise it, fine-tune it if int8 needs that, and compare with PyTorch."""
