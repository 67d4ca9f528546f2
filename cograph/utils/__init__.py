"""Files, devices, memory and processes. Nothing is imported here, so that workers start quickly."""
