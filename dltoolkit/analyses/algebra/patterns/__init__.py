"""Each module finds one kind of waste in a `FormulaGraph`, and proposes what to write instead."""
