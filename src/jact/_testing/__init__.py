"""The implementation of `jact.testing`."""
