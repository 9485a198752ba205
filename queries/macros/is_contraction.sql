-- title = "Whether a class of work is one that matrix units can speed up"
-- reads = []

CREATE MACRO is_contraction(op_class) AS op_class IN ('product', 'convolution', 'attention');
