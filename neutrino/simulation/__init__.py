"""Events, fluxes and generators."""
