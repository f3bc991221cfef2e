"""Decides which mirror an object gets (`mirrors`), and where a call goes (`library_calls`)."""
