"""The schemas of stored files, and their conversion to and from runtime objects."""
