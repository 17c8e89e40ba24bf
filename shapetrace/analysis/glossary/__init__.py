"""What conventional names of sizes mean, and so what an axis counts and what a tensor holds."""
