"""Hugging Face models, built from their configuration."""
