"""Far-detector predictions and a binned oscillation fit."""
