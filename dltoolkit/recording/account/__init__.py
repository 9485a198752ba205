"""What the lines of a step call, how often, and under which switches."""
