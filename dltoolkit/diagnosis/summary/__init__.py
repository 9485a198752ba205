"""A run's verdict, figures and cautions, finished for any form of report."""
