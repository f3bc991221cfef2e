"""The "cpu" back end: machine code, scratch memory and the launcher. Start at `backend`."""
