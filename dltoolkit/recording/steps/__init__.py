"""Find the steps of a script that does not know that it is being recorded."""
