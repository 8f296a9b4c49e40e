"""MM-NSDE: a neural SDE whose drift and diffusion adapt to an inferred state."""
