"""The HTTP service of `cograph serve`. All modules but `access` need the extra `serve`."""
