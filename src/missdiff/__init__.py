"""Learn a diffusion model from a table with gaps; make synthetic rows and fill the gaps."""
