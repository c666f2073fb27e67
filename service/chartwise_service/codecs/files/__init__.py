"""Files into typed tables. Imported on first use, as pyarrow takes long to load."""
