-- title = "Device events of kind `kernel`"
-- grain = "one row per kernel, with the columns of `device_events`"
-- reads = ["device_events"]
-- columns = {}

SELECT * FROM device_events WHERE kind = 'kernel';
