"""What devices can do at best: a table of GPUs, and a measurement of the CPU."""

from dltoolkit.models.hardware.device import Device
from dltoolkit.models.hardware.identify import identify
from dltoolkit.models.hardware.table import CPU, devices, find

__all__ = ["CPU", "Device", "devices", "find", "identify"]
