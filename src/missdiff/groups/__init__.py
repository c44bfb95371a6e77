"""Rows that belong together: a person's visits, a school's pupils, or one series in time."""
