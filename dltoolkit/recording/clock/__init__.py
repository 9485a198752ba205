"""The cheap clock and the sampler of stacks that run from the start of a job to its end."""
