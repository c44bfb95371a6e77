"""The networks, the two methods and their training: tensors only, with no column name in sight."""
