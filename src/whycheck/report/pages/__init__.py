"""The HTML reports. Importing them imports matplotlib."""
