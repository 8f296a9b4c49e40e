"""The Market-State Jump Diffusion model (Fu et al.). Equation numbers are the paper's."""
