"""Emitters: they print a scheduled program for one kind of device."""
