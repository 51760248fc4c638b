"""The model as the optimiser sees it, its losses, and the steps that improve it."""
