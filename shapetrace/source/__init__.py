"""Facts about Python code that capture and analysis share. Nothing here imports torch."""
