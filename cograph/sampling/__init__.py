"""What a network sees of the data: query contexts, windows, masks and the order of examples."""
