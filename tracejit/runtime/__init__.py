"""Running scheduled programs: machine code, threads, scratch memory and libraries."""
