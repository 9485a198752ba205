"""What is known of operators, kernels, devices and XLA programs."""
