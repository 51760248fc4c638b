"""What is found out before training: best fits, their Gaussians and the non-linear parameters."""
