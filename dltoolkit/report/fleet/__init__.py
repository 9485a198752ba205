"""The forms of the fleet report and of a plan for sharing GPUs."""
