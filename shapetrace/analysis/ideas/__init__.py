"""Known ideas, such as attention or patching, recognised from what a run computes."""
