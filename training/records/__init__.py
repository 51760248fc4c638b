"""The run folder, from which a stopped run goes on."""
