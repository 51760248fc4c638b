"""One module for each downstream framework or export."""
