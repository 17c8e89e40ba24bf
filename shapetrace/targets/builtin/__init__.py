"""The models that ship with shapetrace."""
