"""What several rules, or a rule and the report, have in common. None of these is a rule."""
