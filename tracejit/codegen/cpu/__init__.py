"""The CPU emitter: a scheduled program as LLVM IR in explicit vectors."""
