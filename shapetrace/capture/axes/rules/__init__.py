"""One small rule per family of ops."""
